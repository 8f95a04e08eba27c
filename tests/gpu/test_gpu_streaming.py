"""Long prompts when the CPU holds experts: the rows of each call, and streaming to the GPU."""

import threading
import time
import warnings
from contextlib import closing

import pytest
from gpu_reference import assert_close, on_cpu, on_gpu
from tiny_families import TinyGemma4, TinyGptOss, TinyNemotron, TinyQwen35

from support.decoding import assert_same_bits, extend, logits_of, random_tokens, rows_for
from support.sim_gpu import run_python
from support.sizes import full, some_quick
from support.tiny_gguf import BLOCKS
from surefoot import Llama
from surefoot.errors import StateError
from surefoot.native.abi import Weights
from surefoot.native.context import Context, ContextSettings, Output
from surefoot.native.forecast import forecast
from surefoot.native.model_file import ModelFile
from surefoot.scheduler import batching

LONG = random_tokens(130)  # The tiny models stream from 128 rows.

PARTS = 3  # Gate, up and down.


def repacks(machine):
    return machine.kernel_launches().get("repack_panels", 0)


def with_experts_in(format, **sizes):
    return TinyGptOss(format=lambda name: format if "exps" in name else "F32", **sizes)


@pytest.fixture
def calls(monkeypatch):
    """The rows of each native call, on a machine so slow that none is within the time allowed."""
    sizes, decode = [], Context.decode

    def counting(context, rows, *rest, **options):
        sizes.append(len(rows))
        return decode(context, rows, *rest, **options)

    monkeypatch.setattr(Context, "decode", counting)
    monkeypatch.setattr(batching, "CALL_SECONDS", 0)
    return sizes


@pytest.mark.parametrize("model", [TinyGptOss, full(TinyQwen35), TinyGemma4, full(TinyNemotron)])
def test_streamed_experts_give_the_bits_of_resident_ones(gpu, write, model):
    path = write(model())
    context = on_gpu(path, cpu_expert_layers=99)
    streamed = logits_of(context, LONG)
    assert_same_bits(streamed, logits_of(on_gpu(path), LONG))
    assert_close(streamed, logits_of(on_cpu(path), LONG))


@pytest.mark.parametrize(
    ("settings", "others"),
    [({"tensor_split": (1, 1)}, 0), ({"gpu_layers": 2}, 2 * 4)],
    ids=["two cards", "after whole layers on the CPU"],
)
def test_each_gpu_streams_for_its_own_layers(machine, write, settings, others):
    """A borrowed layer has four more matrices, for attention."""
    machine.reset("--fast --gpus 2")
    path = write(TinyGptOss(4))
    context = on_gpu(path, cpu_expert_layers=3, **settings)
    before = repacks(machine)
    assert_close(logits_of(context, LONG), logits_of(on_cpu(path), LONG))
    assert repacks(machine) - before == 3 * PARTS + others


@pytest.mark.parametrize("format", BLOCKS)
def test_the_device_repacks_each_format_as_the_host_does(gpu, write, format):
    """The self-check compares their bytes, and a plan has buffers only if they are equal."""
    size = 40 if BLOCKS[format].size == 1 else BLOCKS[format].size  # Floats may end in mid-panel.
    model = with_experts_in(format, layers=1, width=2 * size, hidden=size)
    with closing(ModelFile(write(model))) as file:
        plan = forecast(file, ContextSettings(cpu_expert_layers=1))
    assert (plan.notice, plan.devices[1].buffer_bytes > 0) == ("", True)


@pytest.mark.parametrize("format", some_quick(["MXFP4", "Q4_K", "Q6_K", "BF16"], ["MXFP4"]))
@pytest.mark.parametrize("weights", [Weights.COPY, Weights.MAPPED])
def test_streamed_formats(kind_of_card, write, format, weights):
    size = max(BLOCKS[format].size, 32)
    path = write(with_experts_in(format, layers=1, width=size, hidden=size))
    streamed = logits_of(on_gpu(path, cpu_expert_layers=1, weights=weights), LONG)
    assert_same_bits(streamed, logits_of(on_gpu(path), LONG))


def test_each_weight_is_copied_once_a_pass_beside_the_kernels(machine, write):
    def run(context, tokens):
        before = machine.counters() | {"repacks": repacks(machine)}
        logits_of(context, tokens)
        after = machine.counters() | {"repacks": repacks(machine)}
        return {name: after[name] - before[name] for name in after}

    machine.reset("--fast")
    model = TinyGptOss(3)
    path = write(model)
    experts = sum(each.data.nbytes for name, each in model.tensors.items() if "exps.w" in name)
    resident = run(on_gpu(path), LONG)
    context = on_gpu(path, cpu_expert_layers=3)
    streamed = run(context, LONG)
    assert streamed["uploaded_bytes"] - resident["uploaded_bytes"] == experts
    assert streamed["overlapped_bytes"] >= experts
    assert streamed["downloaded_bytes"] == resident["downloaded_bytes"]
    assert run(context, random_tokens(600))["repacks"] == 3 * PARTS
    assert run(context, LONG[:127])["repacks"] == 0


def test_a_layer_goes_through_many_pinned_chunks(machine, write):
    """Each projection's experts take 9 MiB, and only the last row needs the second layer's."""
    machine.reset("--fast")
    path = write(TinyGptOss(2, width=192, hidden=128, experts=96, used=1))
    rows = rows_for(1, random_tokens(1024), output=Output.NONE)
    rows[-1] = (*rows[-1][:3], Output.LOGITS)

    def last_logits(context):
        assert context.create_sequence() == 1
        return context.decode(rows).logits

    context = on_gpu(path, cpu_expert_layers=1)
    before = repacks(machine)
    assert_close(last_logits(context), last_logits(on_cpu(path)))
    assert repacks(machine) - before == PARTS


def test_the_buffers_are_planned_and_need_room(machine, write):
    """Each layer's experts take 6 MiB."""
    path = write(TinyGptOss(4, width=128, hidden=128, experts=32))
    settings = ContextSettings(cpu_expert_layers=4, context_length=512)
    for megabytes, buffers in [(48, 12 << 20), (26, 0)]:
        machine.reset(f"--fast --vram-mb {megabytes}")
        with closing(ModelFile(path)) as file:
            card = forecast(file, settings).devices[1]
            real = Context(file, settings).placement()[1]
        assert (card.buffer_bytes, card.layer_count) == (buffers, 4)
        assert buffers < real.scratch_bytes < buffers + (8 << 20)


def test_the_buffers_displace_experts_only_if_the_user_has_not_placed_them(machine, write):
    """Each layer's experts take 3 MiB."""

    def plan(**settings):
        host, card = forecast(file, ContextSettings(context_length=512, **settings)).devices
        return host.guest_layer_count, card.buffer_bytes > 0

    machine.reset("--fast --vram-mb 48")
    with closing(ModelFile(write(TinyGptOss(24, width=128, hidden=128, experts=16)))) as file:
        spilled, streams = plan()
        assert streams
        assert plan(cpu_expert_layers=spilled - 1) == (spilled - 1, False)


def test_the_cpus_experts_take_more_rows_than_one_of_its_passes(machine, write):
    """Too few for streaming, and every row chooses the last expert."""
    machine.reset("--fast")
    path = write(TinyGptOss(2, experts=32))
    tokens = random_tokens(300)
    for settings in ({"cpu_expert_layers": 2}, {"gpu_layers": 1}):
        assert_close(logits_of(on_gpu(path, **settings), tokens), logits_of(on_cpu(path), tokens))


def test_a_split_model_gets_long_calls_of_whole_tiles(machine, write, calls):
    machine.reset("--fast --integrated")  # Nothing is streamed to such a GPU.
    with Llama(write(TinyGptOss(2)), n_gpu_layers=1) as llm:
        llm(random_tokens(900), max_tokens=1)
    assert calls == [512, 388]


def test_a_streamed_prompt_leaves_a_turn_to_a_reply(machine, write, calls):
    machine.reset("--fast")
    model = TinyGptOss(1)
    model.set({"context_length": 4096})
    with Llama(write(model), n_cpu_moe=1) as llm:
        reply = llm(LONG[:3], max_tokens=50, temperature=0, stream=True)
        next(reply)
        calls.clear()
        llm(random_tokens(4000, seed=1), max_tokens=1)
    assert calls[:2] == [2048, 4000 - 2047 + 1]


def converse(path, **options):
    with Llama(path, n_threads=1, n_ctx=256, **options) as llm:
        return llm(LONG, max_tokens=2, temperature=0)["choices"]


@pytest.mark.parametrize(
    ("code", "stride"),
    [
        (999, 17),
        pytest.param(999, 1, marks=pytest.mark.full),
        pytest.param(719, 3, marks=pytest.mark.full),
    ],
)
def test_any_call_may_fail_while_experts_are_streamed(machine, write, code, stride):
    path = write(TinyGptOss(3))
    expected = converse(path, device="cpu")
    machine.reset("--fast")
    with Llama(path, n_threads=1, n_ctx=256, n_cpu_moe=2) as llm:
        first, checks = machine.counters()["calls"], repacks(machine)
        assert llm(LONG, max_tokens=1)
        last = machine.counters()["calls"]
    assert repacks(machine) - checks == 2 * PARTS

    for call in range(first - 60, last, stride):
        machine.reset(f"--fast --fail any:{call}:{code}")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert converse(path, n_cpu_moe=2) == expected, call
        counters = machine.counters()
        assert (counters["faults"], counters["violations"]) == (1, 0), machine.last_violation()
        assert len(caught) <= 1, call
        left = [counters[name] for name in ("live_device_bytes", "live_host_bytes", "live_objects")]
        assert left == [0, 0, 0], call


@pytest.mark.parametrize("options", [{"n_cpu_moe": 2}, {"n_gpu_layers": 1}], ids=str)
def test_a_streamed_copy_that_never_finishes(machine, write, monkeypatch, options):
    monkeypatch.setenv("SUREFOOT_GPU_TIMEOUT", "0.3")
    path = write(TinyGptOss(2))
    source = f"""
        from surefoot import Llama
        with Llama({str(path)!r}, **{options}) as llm:
            print(llm({LONG}, max_tokens=2, temperature=0)["choices"])
        """
    machine.reset("--fast")
    with Llama(path, **options):
        after_loading = machine.counters()["copies"]
    result = run_python(source, f"--fast --fail copy:{after_loading + 4}:hang")
    assert result.stdout.strip() == str(converse(path, device="cpu"))
    assert "timed out" in result.stderr
    assert result.stats["violations"] == 0


@pytest.mark.parametrize("settings", [{"cpu_expert_layers": 12}, {"gpu_layers": 1}], ids=str)
def test_a_pass_that_is_cancelled_in_flight_spoils_no_later_one(machine, write, settings):
    machine.reset("--fast")
    path = write(TinyGptOss(12))
    context = on_gpu(path, **settings)
    extend(context, sequence := context.create_sequence(), LONG[:3])
    state, before = context.export_sequence(sequence), repacks(machine)

    def cancel_once_streaming():
        while repacks(machine) == before:
            time.sleep(0.001)
        context.cancel()

    watcher = threading.Thread(target=cancel_once_streaming)
    watcher.start()
    with pytest.raises(StateError, match="cancelled"):
        extend(context, sequence, random_tokens(500, seed=1))
    watcher.join()
    assert repacks(machine) - before < 12 * PARTS
    context.resume()
    assert context.export_sequence(sequence) == state
    assert_close(extend(context, sequence, LONG[3:6]), logits_of(on_cpu(path), LONG[:6])[3:])
