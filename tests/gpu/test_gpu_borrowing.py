"""Long prompts when the CPU holds whole layers, which the GPU then borrows for each pass."""

import warnings
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from gpu_reference import assert_close, in_batches, layers_by_device, on_cpu, on_gpu
from tiny_families import TinyDeepSeek, TinyGemma4, TinyGptOss, TinyLfm, TinyNemotron, TinyQwen35

from support.decoding import PAGE, assert_same_bits, extend, logits_of, random_tokens, rows_for
from support.sizes import full
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import Shape, Tensor, TinyModel, every_format
from surefoot import Llama
from surefoot.errors import DeviceWarning, NumericError
from surefoot.native.abi import Weights
from surefoot.native.context import Cache, Context, ContextSettings, Output
from surefoot.native.forecast import forecast
from surefoot.native.model_file import ModelFile

LONG = random_tokens(130)  # Layers are borrowed from 128 rows.
DENSE = Shape(width=32, hidden=64, heads=4, layers=4, context_length=1024)
MATRICES = 7  # Of a dense layer.
Q8 = {"key_format": Cache.Q8_0, "value_format": Cache.Q8_0}


def dense(**sizes):
    return TinyModel("F32", replace(DENSE, **sizes))


def cost(machine, action):
    def counts():
        return machine.counters() | {"repacks": machine.kernel_launches().get("repack_panels", 0)}

    before = counts()
    action()
    return {name: value - before[name] for name, value in counts().items()}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (dense, {"gpu_layers": 1}),
        (lambda: dense(biases=True, head_size=20), {"gpu_layers": 2}),
        (lambda: TinyGptOss(4), {"gpu_layers": 1} | Q8),
        (lambda: TinyQwen35("rara"), {"gpu_layers": 1}),
        (lambda: TinyGemma4("sfsfsf"), {"gpu_layers": 4}),
        (TinyDeepSeek, {"gpu_layers": 1}),
        (TinyNemotron, {"gpu_layers": 1}),
        pytest.param(lambda: TinyLfm("cscf"), {"gpu_layers": 1}, marks=pytest.mark.full),
    ],
    ids=[
        "dense",
        "odd heads",
        "windows and Q8_0",
        "recurrent",
        "per-layer inputs",
        "latents",
        "single blocks",
        "three stores",
    ],
)
def test_the_devices_take_turns_at_one_sequence(gpu, write, model, settings):
    """Each long batch starts in mid-page, from the cache that the other device has left."""
    sizes = (3, 131, 1, 1, 130, 2)
    path, tokens = write(model()), random_tokens(sum(sizes))
    got = in_batches(on_gpu(path, **settings), tokens, sizes)
    cache = {name: value for name, value in settings.items() if name in Q8}
    assert_close(got, logits_of(on_cpu(path, **cache), tokens))


@pytest.mark.parametrize("weights", [Weights.COPY, full(Weights.MAPPED)])
def test_borrowed_layers_give_the_bits_and_cache_of_resident_ones(kind_of_card, write, weights):
    def run(context):
        logits = extend(context, sequence := context.create_sequence(), LONG)
        return logits, context.export_sequence(sequence)

    path = write(TinyModel(every_format(), Shape(layers=3, heads=2, kv_heads=1)))
    logits, state = run(on_gpu(path, gpu_layers=1, weights=weights, context_length=256))
    expected_logits, expected_state = run(on_gpu(path, context_length=256))
    assert_same_bits(logits, expected_logits)
    assert state == expected_state


@pytest.mark.parametrize("model", [dense, lambda: TinyQwen35("rara")], ids=["dense", "recurrent"])
def test_a_pass_with_forks_and_replies(machine, write, model):
    def run(context):
        extend(context, first := context.create_sequence(), random_tokens(70))
        second, third = context.fork_sequence(first), context.create_sequence()
        rows = rows_for(first, [9], 70) + rows_for(second, LONG, 70) + rows_for(third, LONG[:9])
        together = context.decode(rows).logits
        return np.concatenate(
            [together, *(extend(context, s, [5]) for s in (first, second, third))]
        )

    machine.reset("--fast --gpus 2")
    path = write(model())
    assert_close(run(on_gpu(path, gpu_layers=2, tensor_split=(1, 1))), run(on_cpu(path)))


def test_a_history_of_many_chunks_and_a_call_of_several_passes(machine, write):
    machine.reset("--fast")
    path = write(dense(layers=3, heads=1, kv_heads=1, head_size=8, context_length=8192))
    context, cpu = on_gpu(path, gpu_layers=1), on_cpu(path)
    rows = rows_for(original := cpu.create_sequence(), random_tokens(4300), output=Output.NONE)
    cpu.decode(rows)
    assert context.create_sequence() == original
    assert cost(machine, lambda: context.decode(rows))["repacks"] == 3 * 2 * MATRICES
    for tokens in (LONG, [7]):
        assert_close(extend(context, original, tokens), extend(cpu, original, tokens))


def test_an_adapter_on_borrowed_layers(machine, write):
    machine.reset("--fast")
    base = dense()
    names = [name for name, each in base.tensors.items() if "blk" in name and each.data.ndim == 2]
    adapter = TinyAdapter(base, names, rank=4, format="F16")
    with closing(ModelFile(write(adapter))) as file:
        context = on_gpu(write(base), adapter=file, adapter_scale=0.3, gpu_layers=1)
    assert_close(logits_of(context, LONG), logits_of(on_cpu(write(adapter.merged(0.3))), LONG))


def test_each_weight_and_page_is_copied_once_a_pass_beside_the_kernels(machine, write):
    def costs(context):
        sequence = context.create_sequence()
        return [cost(machine, lambda: extend(context, sequence, LONG)) for _ in range(2)]

    machine.reset("--fast")
    model, borrowed = dense(), 3
    path = write(model)
    matrices = [each.data for name, each in model.tensors.items() if name.startswith("blk.0.")]
    layer = sum(data.nbytes for data in matrices if data.ndim == 2)
    page = PAGE * 2 * DENSE.kv_heads * DENSE.head_size * 2
    context = on_gpu(path, gpu_layers=1)
    pages_read, pages_written = (0, 3), 3
    for got, resident, read in zip(costs(context), costs(on_gpu(path)), pages_read, strict=True):
        extra = {name: got[name] - resident[name] for name in got}
        assert extra["uploaded_bytes"] == borrowed * (layer + read * page)
        assert extra["downloaded_bytes"] == borrowed * pages_written * page
        assert got["overlapped_bytes"] >= (borrowed - 1) * (layer + read * page)
        assert extra["launches"] == got["repacks"] == borrowed * MATRICES
    assert cost(machine, lambda: logits_of(context, LONG[:127]))["repacks"] == 0


def test_a_window_is_all_that_is_sent_of_a_long_history(machine, write):
    def uploaded(length):
        extend(context, sequence := context.create_sequence(), random_tokens(length))
        return cost(machine, lambda: extend(context, sequence, LONG))["uploaded_bytes"]

    machine.reset("--fast")
    context = on_gpu(write(TinyGptOss(2)), gpu_layers=1)
    table_bytes = 8 * 2 * 8  # Eight more pages, each with an address in two stores.
    assert uploaded(10 * PAGE) - uploaded(2 * PAGE) == table_bytes


def test_the_buffers_are_planned_and_need_room(machine, write):
    """Each layer takes 3 MiB."""
    model = dense(width=128, hidden=1920, heads=4, kv_heads=2)
    path, settings = write(model), ContextSettings(gpu_layers=1, context_length=512)
    layer = sum(t.data.nbytes for n, t in model.tensors.items() if "k.0." in n and t.data.ndim == 2)
    for megabytes, buffers in [(64, 2 * layer), (26, 0)]:
        machine.reset(f"--fast --vram-mb {megabytes}")
        with closing(ModelFile(path)) as file:
            card = forecast(file, settings).devices[1]
            context = Context(file, settings)
        assert (card.buffer_bytes, card.layer_count) == (buffers, 1)
        assert card.weight_bytes == context.placement()[1].weight_bytes
        repacks = cost(machine, lambda c=context: logits_of(c, LONG))["repacks"]
        assert repacks == (3 * MATRICES if buffers else 0)
        context.close()


def test_the_buffers_displace_layers_only_if_the_user_has_not_placed_them(machine, write):
    def plan(**settings):
        card = forecast(file, ContextSettings(context_length=512, **settings)).devices[1]
        return card.layer_count, card.buffer_bytes > 0

    machine.reset("--fast --vram-mb 64")
    with closing(ModelFile(write(dense(width=128, hidden=1920, layers=28)))) as file:
        kept, streams = plan()
        assert streams
        assert plan(gpu_layers=kept + 1) == (kept + 1, False)


def test_a_gpu_that_repacks_wrongly_borrows_nothing(machine, write):
    machine.reset("--fast --idle repack_panels")
    with pytest.warns(DeviceWarning, match="failed the self-check of streamed weights"):
        llm = Llama(write(dense()), n_gpu_layers=1)
    with llm:
        assert layers_by_device(llm) == {"cpu": range(3), "cuda:0": range(3, 4)}
        assert cost(machine, lambda: llm.eval(LONG))["repacks"] == 0


def test_a_failed_pass_leaves_the_sequence_as_it_was(machine, write):
    """Token 1 is NaN, so its pass fails, after the first layers' pages have come back."""
    machine.reset("--fast")
    model = dense()
    table = model.tensors["token_embd.weight"].data.view("f4").copy()
    table[1] = np.nan
    model.tensors["token_embd.weight"] = Tensor.of(table)
    context = on_gpu(path := write(model), gpu_layers=1)
    extend(context, sequence := context.create_sequence(), LONG[:70])
    before = context.export_sequence(sequence)
    with pytest.raises(NumericError, match="layer 0"):
        extend(context, sequence, [*LONG, 1])
    assert context.export_sequence(sequence) == before
    assert_close(extend(context, sequence, LONG), logits_of(on_cpu(path), LONG[:70] + LONG)[70:])


def converse(path, **options):
    """The second request has a history to send."""
    with Llama(path, n_threads=1, n_ctx=512, **options) as llm:
        return [llm(LONG * n, max_tokens=2, temperature=0)["choices"] for n in (1, 2)]


@pytest.mark.parametrize(
    ("code", "stride"),
    [
        (999, 61),
        pytest.param(999, 3, marks=pytest.mark.full),
        pytest.param(719, 7, marks=pytest.mark.full),
    ],
)
def test_any_call_may_fail_while_layers_are_borrowed(machine, write, code, stride):
    path = write(dense(layers=3, heads=1, kv_heads=1))
    expected = converse(path, device="cpu")
    machine.reset("--fast")
    with Llama(path, n_threads=1, n_ctx=512, n_gpu_layers=1):
        loaded = machine.counters()["calls"]
    machine.reset("--fast")
    assert converse(path, n_gpu_layers=1) == expected
    assert machine.kernel_launches()["repack_panels"] == 1 + 2 * 2 * MATRICES  # One is the check.

    for call in range(loaded - 100, machine.counters()["calls"], stride):
        machine.reset(f"--fast --fail any:{call}:{code}")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert converse(path, n_gpu_layers=1) == expected, call
        counters = machine.counters()
        assert (counters["faults"], counters["violations"]) == (1, 0), machine.last_violation()
        assert len(caught) <= 1, call
        left = [counters[name] for name in ("live_device_bytes", "live_host_bytes", "live_objects")]
        assert left == [0, 0, 0], call
