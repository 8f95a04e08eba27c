"""A GPU that fails in use never kills, garbles or hides."""

import itertools
import json
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu_reference import layers_by_device

from support.replies import VISIBLE, text_of
from support.sim_gpu import run_python
from support.sizes import some_quick
from support.tiny_gguf import SMALL, Shape, TinyModel
from surefoot import Llama
from surefoot.errors import DeviceError, DeviceLostError, DeviceWarning, NumericError

REQUEST = {"prompt": "Hi", "max_tokens": 8, "temperature": 0, "logit_bias": VISIBLE}
ON_CPU, ON_GPU = {"cpu": range(6)}, {"cuda:0": range(6)}


@pytest.fixture(scope="module")
def answer(small_model):
    return text_of(Llama(small_model, device="cpu")(**REQUEST))


def reply_with_fault(llm, machine, fault):
    """The fault comes after three tokens. Gives the text, and the one warning."""
    seen = []

    def record(ids, scores):
        seen.append(len(ids))
        return scores

    stream = llm(**REQUEST, stream=True, logits_processor=record)
    text = text_of(itertools.islice(stream, 3))
    machine.set_faults(fault)
    with pytest.warns(DeviceWarning) as caught:
        text += text_of(stream)
    assert seen == list(range(seen[0], seen[0] + 8)), "A callback was skipped or repeated"
    [warning] = caught
    return text, str(warning.message)


CALLS = ["launch:20", "copy:1", "sync:1", "any:1"]
WORDS = {
    2: ["CUDA_ERROR_OUT_OF_MEMORY", "memory is full", "lower n_ctx"],
    102: ["CUDA_ERROR_DEVICE_NOT_LICENSED", "licence", "wsl --shutdown"],
    719: ["CUDA_ERROR_LAUNCH_FAILED", "stopped with a fault", "Restart"],
    999: ["CUDA_ERROR_UNKNOWN", "suspend", "nvidia_uvm"],
    4321: ["does not say what it means", "Reboot"],
}


@pytest.mark.parametrize(
    ("call", "code"),
    some_quick(
        itertools.product(CALLS, WORDS),
        [*zip(itertools.cycle(CALLS), WORDS), *itertools.product(CALLS, [719])],
    ),
)
def test_the_reply_goes_on_from_the_cpu(machine, small_model, answer, call, code):
    words = [f"CUDA error {code} ", "cuda:0", *WORDS[code], "carries on"]
    with Llama(small_model) as llm:
        text, warning = reply_with_fault(llm, machine, f"--fail {call}:{code}")
        assert text == answer
        assert all(word in warning for word in words), warning
        assert layers_by_device(llm) == ON_CPU
        assert machine.counters()["live_device_bytes"] == 0

        assert text_of(llm(**REQUEST)) == answer
        assert layers_by_device(llm) == (ON_CPU if code == 719 else ON_GPU)


def test_memory_that_runs_out_as_the_cache_grows(machine, write):
    """A page of this model is 2 MiB, so each is an allocation."""
    path = write(TinyModel("F32", Shape(width=8, hidden=8, heads=16, kv_heads=16, head_size=256)))
    request = REQUEST | {"prompt": list(range(40, 100))}
    machine.reset("--fast")
    with Llama(path, logits_all=True) as llm:
        llm.eval(request["prompt"])
        machine.set_faults("--fail alloc:1:2")
        with pytest.warns(DeviceWarning, match="error 2 .* in cuMemAlloc"):
            text = text_of(llm(**request))
        with Llama(path, device="cpu", logits_all=True) as cpu:
            assert text == text_of(cpu(**request))
            np.testing.assert_array_equal(llm.scores, cpu.scores)


def test_every_request_in_flight_survives(machine, small_model):
    requests = [REQUEST | {"prompt": f"Number {i}"} for i in range(3)]
    with Llama(small_model, device="cpu") as cpu:
        expected = [text_of(cpu(**request)) for request in requests]
    with Llama(small_model) as llm:
        streams = [llm(**request, stream=True) for request in requests]
        starts = [text_of(next(stream)) for stream in streams]
        machine.set_faults("--fail launch:1:719")
        with pytest.warns(DeviceWarning) as caught, ThreadPoolExecutor(3) as threads:
            ends = list(threads.map(text_of, streams))
    assert len(caught) == 1
    assert [start + end for start, end in zip(starts, ends, strict=True)] == expected


def test_any_thread_may_use_and_close_the_gpu(gpu, small_model, answer):
    llm = Llama(small_model, device="cuda")
    with ThreadPoolExecutor(1) as thread:
        assert text_of(thread.submit(llm, **REQUEST).result()) == answer
        thread.submit(llm.close).result()


def test_retries_back_off(machine, small_model, answer, monkeypatch):
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    with Llama(small_model) as llm:
        reply_with_fault(llm, machine, "--fail launch:1:999")
        machine.set_faults("--fail alloc:1:2")
        assert text_of(llm(**REQUEST)) == answer
        calls = machine.counters()["calls"]
        assert text_of(llm(**REQUEST)) == answer
        assert (layers_by_device(llm), machine.counters()["calls"]) == (ON_CPU, calls)
        now += 6
        assert text_of(llm(**REQUEST)) == answer
        assert layers_by_device(llm) == ON_GPU


def test_raising_instead(machine, small_model, answer):
    with Llama(small_model, on_device_error="raise") as llm:
        machine.set_faults("--fail launch:60:102")
        with pytest.raises(DeviceError, match=r"error 102 .*DEVICE_NOT_LICENSED"):
            llm(**REQUEST)
        assert text_of(llm(**REQUEST)) == answer
        assert layers_by_device(llm) == ON_GPU

        machine.set_faults("--fail sync:1:719")
        for _ in range(2):
            with pytest.raises(DeviceLostError, match="error 719"):
                llm(**REQUEST)


def test_a_gpu_that_starts_computing_nan(machine, small_model, answer):
    with Llama(small_model) as llm:
        text, warning = reply_with_fault(llm, machine, "--corrupt nan")
        assert (text, layers_by_device(llm)) == (answer, ON_CPU)
        assert "failed the finite check" in warning
        # It now fails its self-check, so it stays out.
        assert (text_of(llm(**REQUEST)), layers_by_device(llm)) == (answer, ON_CPU)


def test_nan_that_is_the_weights_fault(gpu, write):
    model = TinyModel("F32", SMALL)
    model.tensors["blk.1.ffn_up.weight"].corrupt(np.nan)
    with (
        Llama(write(model)) as llm,
        pytest.warns(DeviceWarning, match="Unless the CPU fails in the same way"),
        pytest.raises(NumericError, match="weights are probably damaged"),
    ):
        llm(**REQUEST)


def test_three_gpus_whose_peer_copies_fail(machine, small_model, answer):
    machine.reset("--gpus 3 --no-peer")
    with Llama(small_model, tensor_split=[1, 1, 1]) as llm:
        assert text_of(llm(**REQUEST)) == answer
        assert list(layers_by_device(llm)) == ["cuda:0", "cuda:1", "cuda:2"]
        assert machine.counters()["peer_copies"] == 0
        assert reply_with_fault(llm, machine, "--fail copy:6:999")[0] == answer


def in_another_process(source, model, flags):
    """`report(llm)` there asks the usual question. Gives what it found, each time."""
    prelude = f"""
import json, math, os, warnings
from support.replies import VISIBLE, text_of
from surefoot import Llama

model = {str(model)!r}
catcher = warnings.catch_warnings(record=True)
caught = catcher.__enter__()
warnings.simplefilter("always")

def report(llm):
    text = text_of(llm("Hi", max_tokens=8, temperature=0, logit_bias=VISIBLE))
    messages = [str(w.message) for w in caught if "surefoot" in w.category.__module__]
    caught.clear()
    print(json.dumps([text, llm.placement[-1].device, messages]), flush=True)
"""
    run = run_python(prelude + source, flags, env={"SUREFOOT_GPU_TIMEOUT": "0.3"})
    assert (run.returncode, run.stats["violations"]) == (0, 0), run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_a_kernel_that_never_finishes(machine, small_model, answer):
    with Llama(small_model):
        after_loading = machine.counters()["launches"]
    source = "llm = Llama(model); report(llm); report(llm); llm.close(); report(Llama(model))"
    hung, again, another = in_another_process(
        source, small_model, f"--fail launch:{after_loading + 150}:hang"
    )
    assert hung[:2] == again[:2] == another[:2] == [answer, "cpu"]
    assert [len(messages) for _, _, messages in (hung, again, another)] == [1, 0, 1]
    assert "timed out" in hung[2][0]
    assert "timed out" in another[2][0]


def test_a_kernel_that_hangs_in_the_self_check(machine, small_model, answer):
    [[text, device, [warning]]] = in_another_process(
        "report(Llama(model))", small_model, "--fail hang"
    )
    assert (text, device) == (answer, "cpu")
    assert "timed out" in warning


def test_a_forked_child_carries_on_from_the_cpu(machine, small_model, answer):
    source = """
llm = Llama(model)
llm.eval(llm.tokenize("Hi"))
if os.fork() == 0:
    report(llm)
    llm.close()
    os._exit(0)
assert os.wait()[1] == 0
report(llm)
"""
    child, parent = in_another_process(source, small_model, "")
    assert child[:2] == [answer, "cpu"]
    assert "'spawn'" in child[2][0]
    assert parent == [answer, "cuda:0", []]


def test_a_warning_that_is_an_error_leaves_the_model_usable(machine, small_model, answer):
    with Llama(small_model) as llm, warnings.catch_warnings():
        warnings.simplefilter("error")
        machine.set_faults("--fail launch:100:719")
        with pytest.raises(DeviceWarning):
            llm(**REQUEST)
        assert text_of(llm(**REQUEST)) == answer
