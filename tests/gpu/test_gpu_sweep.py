"""Fails each driver call in turn, from loading to closing."""

import warnings

import pytest

from support.plain_gguf import write_plain
from support.tiny_gguf import Shape, TinyModel
from surefoot import Llama


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    shape = Shape(width=32, hidden=32, heads=2, kv_heads=1, head_size=16, layers=2)
    return write_plain(TinyModel("F32", shape), tmp_path_factory.mktemp("sweep") / "model.gguf")


def converse(model, **options):
    """A prompt, tokens under a graph, and a second request that copies a shared page."""
    with Llama(model, n_threads=1, **options) as llm:
        first = llm(list(range(40, 52)), max_tokens=3, temperature=0, stream=True)
        chunks = [next(first)]
        second = llm(list(range(40, 54)), max_tokens=2, temperature=0)
        return [chunk["choices"] for chunk in (*chunks, *first, second)]


@pytest.mark.parametrize(
    ("code", "stride", "options"),
    [
        (999, 29, {}),  # A sample, after the driver's start.
        pytest.param(999, 11, {}, marks=pytest.mark.full),
        pytest.param(999, 1, {"tensor_split": [1, 1]}, marks=pytest.mark.full),
        pytest.param(719, 1, {}, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_no_crash_hang_wrong_answer_or_leak(machine, model, code, stride, options):
    flags = "--fast --gpus 2"
    expected = converse(model, device="cpu")
    machine.reset(flags)
    assert converse(model, **options) == expected
    calls = machine.counters()["calls"]

    for call in [*range(1, 30), *range(30, calls + 1, stride)]:
        machine.reset(f"{flags} --fail any:{call}:{code}")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert converse(model, **options) == expected, call
        counters = machine.counters()
        assert (counters["faults"], counters["violations"]) == (1, 0), (
            call,
            machine.last_violation(),
        )
        # None where the call was only freeing something.
        assert len(caught) <= 1, call
        assert all(f"CUDA error {code} " in str(warning.message) for warning in caught), call
        left = [counters[name] for name in ("live_device_bytes", "live_host_bytes", "live_objects")]
        assert left == [0, 0, 0], call
