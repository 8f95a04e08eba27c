"""Large heads, groups of heads, windows and the Q8_0 cache."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from gpu_reference import (
    BATCHES,
    F16_ERROR,
    assert_close,
    in_batches,
    on_cpu,
    on_gpu,
    relative_error,
)
from tiny_families import TinyGemma4, TinyGptOss

from support.decoding import assert_same_bits, extend, logits_of, random_tokens, rows_for
from support.tiny_gguf import Shape, Tensor, TinyModel
from surefoot import Llama
from surefoot.errors import DeviceWarning, NumericError
from surefoot.native.context import Cache, Output

Q8_KEYS, Q8_VALUES = {"key_format": Cache.Q8_0}, {"value_format": Cache.Q8_0}
SIZES = (75, *BATCHES[1:])
TOKENS = random_tokens(sum(SIZES))


@pytest.mark.parametrize("sizes", [(256, 512), pytest.param((136, 300), marks=pytest.mark.full)])
def test_large_heads(kind_of_card, write, sizes):
    path = write(TinyGemma4("sf", shared=0, head_sizes=sizes))
    assert_close(in_batches(on_gpu(path), TOKENS, SIZES), logits_of(on_cpu(path), TOKENS))


@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "cache"),
    [
        (14, 2, 128, {}),
        (11, 1, 40, {}),
        (5, 1, 96, Q8_KEYS | Q8_VALUES),
        pytest.param(2, 2, 128, {}, marks=pytest.mark.full),
        pytest.param(6, 1, 200, {}, marks=pytest.mark.full),
        pytest.param(8, 1, 256, Q8_KEYS | Q8_VALUES, marks=pytest.mark.full),
    ],
)
def test_groups_of_heads(kind_of_card, write, heads, kv_heads, size, cache):
    shape = Shape(width=32, hidden=32, layers=1, heads=heads, kv_heads=kv_heads, head_size=size)
    path = write(TinyModel("F32", shape))
    got = in_batches(on_gpu(path, **cache), TOKENS, SIZES)
    assert_close(got, logits_of(on_cpu(path, **cache), TOKENS))


def test_the_order_of_blocks_changes_no_bit(machine, write):
    """Whichever block ends last rotates a head, or merges its splits. There are 40 of those."""
    shape = Shape(width=32, hidden=32, layers=1, heads=2, kv_heads=1, head_size=128)
    path = write(TinyModel("F32", replace(shape, context_length=5100)))
    cpu = on_cpu(path)
    cpu.decode(rows_for(history := cpu.create_sequence(), random_tokens(5000), output=Output.NONE))
    state = cpu.export_sequence(history)

    def run(seed):
        machine.reset(f"--fast --seed {seed}")
        with closing(on_gpu(path)) as context:
            return extend(context, context.import_sequence(state), [5, 6, 7], chunk=2)

    assert_close(first := run(1), extend(cpu, history, [5, 6, 7]))
    for seed in (2, 3):
        assert_same_bits(run(seed), first)


@pytest.mark.parametrize("size", [64, 128, pytest.param(200, marks=pytest.mark.full)])
def test_the_wmma_kernels_can_be_forced(needs_card, monkeypatch, write, size):
    needs_card("9.0")
    monkeypatch.setenv("SUREFOOT_CUDA_KERNELS", "attention=wmma")
    path = write(TinyGptOss(head_size=size))
    assert_close(in_batches(on_gpu(path), TOKENS, SIZES), logits_of(on_cpu(path), TOKENS))


def test_a_failing_mma_kernel_gives_way_to_wmma(machine, needs_card, small_model):
    needs_card("9.0", "--fast --idle attend_mma_64")
    with pytest.warns(DeviceWarning, match=r"slower kernels \(products=mma attention=wmma"):
        llm = Llama(small_model, device="cuda")
    with llm:
        before = machine.kernel_launches()
        llm.eval(range(40))
    after = machine.kernel_launches()
    assert after["attend_tiles_64"] > before["attend_tiles_64"]
    assert after["attend_mma_64"] == before["attend_mma_64"]


@pytest.mark.parametrize(
    "window", [33, *(pytest.param(size, marks=pytest.mark.full) for size in (1, 32, 64, 97, 200))]
)
def test_a_window_whose_old_pages_are_gone(kind_of_card, write, window):
    path = write(TinyGptOss(1, window=window))
    sizes = (290, 29, 1, 1, 5, 26, 1)
    tokens = random_tokens(sum(sizes))
    assert_close(in_batches(on_gpu(path), tokens, sizes), logits_of(on_cpu(path), tokens))


@pytest.mark.parametrize(
    ("sizes", "cache"),
    [
        ((32, 128), Q8_KEYS | Q8_VALUES),
        pytest.param((96, 256), Q8_KEYS, marks=pytest.mark.full),
        pytest.param((160, 64), Q8_VALUES, marks=pytest.mark.full),
        pytest.param((256, 512), Q8_KEYS | Q8_VALUES, marks=pytest.mark.full),
    ],
    ids=["both", "keys", "values", "large"],
)
def test_a_q8_cache_is_no_worse_than_the_cpus(kind_of_card, write, sizes, cache):
    path = write(TinyGemma4("sf", shared=0, head_sizes=sizes))
    exact, cpu = logits_of(on_cpu(path), TOKENS), logits_of(on_cpu(path, **cache), TOKENS)
    got = in_batches(on_gpu(path, **cache), TOKENS, SIZES)
    assert relative_error(got, exact) <= 1.15 * relative_error(cpu, exact) + F16_ERROR / 5
    assert_close(got, cpu)


@pytest.mark.parametrize("cache", [Q8_KEYS, Q8_VALUES], ids=["keys", "values"])
def test_a_q8_cache_crosses_devices_unchanged(gpu, write, cache):
    path = write(TinyGptOss(head_size=64))
    context, cpu = on_gpu(path, **cache), on_cpu(path, **cache)
    cpu.decode(rows_for(original := cpu.create_sequence(), TOKENS, output=Output.NONE))
    sequence = context.import_sequence(state := cpu.export_sequence(original))
    assert context.export_sequence(sequence) == state
    copy = context.import_sequence(state)
    assert_close(first := extend(context, sequence, [5, 6]), extend(cpu, original, [5, 6]))
    assert_same_bits(extend(context, copy, [5, 6]), first)


@pytest.mark.parametrize(("value", "finding"), [(1e6, "range"), (np.nan, "non-finite")])
def test_a_value_that_a_q8_cache_cannot_hold(gpu, write, value, finding):
    model = TinyGptOss()
    model.tensors["blk.1.attn_v.bias"] = Tensor.of(np.where(np.arange(64) == 37, value, 0))
    with pytest.raises(NumericError, match=f"layer 1 .*{finding}"):
        logits_of(on_gpu(write(model), **Q8_VALUES), TOKENS[:2])
