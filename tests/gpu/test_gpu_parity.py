"""The GPU computes what the CPU does."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from gpu_reference import (
    BATCHES,
    F16_ERROR,
    assert_close,
    assert_no_worse_than_cpu,
    in_batches,
    layers_by_device,
    on_cpu,
    on_gpu,
    relative_error,
)

from support.cuda_driver import Driver
from support.decoding import assert_same_bits, extend, logits_of, random_tokens, rows_for
from support.sizes import some_quick
from support.tiny_gguf import FORMATS, SMALL, Shape, Tensor, TinyModel, every_format
from surefoot.errors import NumericError
from surefoot.native.context import Output


@pytest.mark.parametrize("format", FORMATS)
def test_each_format(card, write, format):
    path = write(model := TinyModel(format, Shape(hidden=512, biases=True)))
    assert_no_worse_than_cpu(on_gpu(path), model, path)


@pytest.mark.parametrize("settings", [{"gpu_layers": 2}, {"tensor_split": (1, 1, 1)}], ids=str)
def test_all_formats_split_across_devices(card, write, settings):
    if "tensor_split" in settings:
        if (count := Driver().device_count()) < 2:
            pytest.skip("The machine has one GPU")
        settings = {"tensor_split": (1,) * min(count, 3)}
    path = write(model := TinyModel(every_format(), Shape(layers=3, tied_output=True)))
    context = on_gpu(path, **settings)
    assert len(context.placement()) > 1
    assert_no_worse_than_cpu(context, model, path)


@pytest.mark.parametrize("format", ["Q8_0", "Q5_0", "Q4_K", "F16"])
def test_rows_long_enough_for_every_loop(card, write, format):
    """With 16 warps and 4 runs in flight, 2,304 columns take a whole turn and part of one."""
    path = write(model := TinyModel(format, Shape(hidden=2304, layers=1)))
    assert_no_worse_than_cpu(on_gpu(path), model, path)


@pytest.mark.parametrize(
    "shape",
    [
        Shape(width=40, hidden=50, heads=3, kv_heads=3, head_size=10, biases=True),
        Shape(width=33, hidden=1, heads=5, kv_heads=1, head_size=7, rope_size=4),
        Shape(width=64, hidden=160, heads=9, kv_heads=3, head_size=64, tied_output=True),
        Shape(width=96, hidden=96, heads=8, kv_heads=1, head_size=80, rope_size=32),
        Shape(width=64, hidden=64, heads=4, kv_heads=2, head_size=128),
        Shape(width=64, hidden=64, heads=2, kv_heads=1, head_size=256),
    ],
    ids=lambda shape: f"{shape.heads}x{shape.head_size}",
)
def test_odd_shapes(card, write, shape):
    path = write(TinyModel("F32", shape))
    tokens = random_tokens(70 + sum(BATCHES[1:]))
    got = in_batches(on_gpu(path), tokens, (70, *BATCHES[1:]))
    assert_close(got, logits_of(on_cpu(path), tokens))


def test_a_long_context_in_several_passes(card, write):
    shape = replace(SMALL, heads=2, kv_heads=1, head_size=16, context_length=1024)
    path = write(TinyModel("F16", shape))
    tokens = random_tokens(700)
    got = in_batches(on_gpu(path), tokens, (600, 96, 3, 1))
    assert_close(got, logits_of(on_cpu(path), tokens))


def test_a_context_longer_than_all_splits_take_in_one_turn(card, write):
    shape = replace(SMALL, heads=2, kv_heads=1, head_size=16, context_length=16384)
    path = write(TinyModel("F32", shape))
    context, cpu = on_gpu(path), on_cpu(path)
    history = cpu.create_sequence()
    cpu.decode(rows_for(history, random_tokens(8400), output=Output.NONE))
    sequence = context.import_sequence(cpu.export_sequence(history))
    for tokens in ([5], random_tokens(12, seed=1)):
        assert_close(extend(context, sequence, tokens), extend(cpu, history, tokens))


@pytest.mark.full
def test_a_layer_of_full_size(gpu, write, request):
    if "machine" in request.fixturenames:
        request.getfixturevalue("machine").reset("--fast")
    shape = Shape(width=4096, hidden=14336, layers=1, heads=32, kv_heads=8, head_size=128)
    path = write(model := TinyModel(lambda name: "Q6_K" if "down" in name else "Q4_K", shape))
    assert_no_worse_than_cpu(on_gpu(path), model, path)


def test_a_batch_of_several_sequences_and_kinds_of_output(card, write):
    path = write(TinyModel("F32", SMALL))

    def run(context):
        a, b, c, d = (context.create_sequence() for _ in range(4))
        context.decode(rows_for(a, random_tokens(130, 1), output=Output.NONE))
        woven = zip(rows_for(c, random_tokens(5, 3)), rows_for(d, random_tokens(5, 4)), strict=True)
        rows = [
            *rows_for(a, [7], 130),
            *rows_for(b, random_tokens(80, 2)),
            *(row for pair in woven for row in pair),
        ]
        kinds = np.random.default_rng(0).choice(
            [Output.NONE, Output.LOGITS, Output.HIDDEN], len(rows), p=[0.2, 0.5, 0.3]
        )
        first = context.decode([(*row[:3], kind) for row, kind in zip(rows, kinds, strict=True)])
        ends = {a: 131, b: 80, c: 5, d: 5}
        second = context.decode([(s, 9, end, Output.LOGITS) for s, end in ends.items()])
        last = context.decode([*rows_for(c, [1, 2], 6, Output.NONE), (c, 3, 8, Output.HIDDEN)])
        return np.concatenate([first.logits, second.logits]), np.concatenate(
            [first.hidden, last.hidden]
        )

    for got, expected in zip(run(on_gpu(path)), run(on_cpu(path)), strict=True):
        assert_close(got, expected)


def test_the_same_batches_repeat_exactly(card, write):
    context = on_gpu(write(TinyModel(every_format())))
    tokens = random_tokens(sum(BATCHES))
    assert_same_bits(in_batches(context, tokens), in_batches(context, tokens))


def test_forks_and_saved_sequences(gpu, write):
    path = write(TinyModel("F32", replace(SMALL, head_size=12)))
    tokens, other = random_tokens(90), random_tokens(20, seed=1)
    context, cpu = on_gpu(path), on_cpu(path)
    expected = logits_of(cpu, tokens)[80:]
    extend(context, original := context.create_sequence(), tokens[:80])

    context.truncate_sequence(fork := context.fork_sequence(original), 70)
    assert_close(extend(context, fork, other), logits_of(cpu, tokens[:70] + other)[70:])

    state = context.export_sequence(original)
    assert_close(extend(cpu, cpu.import_sequence(state), tokens[80:]), expected)
    imported = extend(context, context.import_sequence(state), tokens[80:])
    assert_same_bits(imported, extend(context, original, tokens[80:]))
    assert_close(imported, expected)


def scale(model, factors):
    for name, factor in factors.items():
        for layer in range(model.shape.layers):
            tensor = model.tensors[key := f"blk.{layer}.{name}.weight"]
            model.tensors[key] = Tensor.of(tensor.data.view(np.float32) * factor)
    return model


@pytest.mark.parametrize(
    "factors",
    [
        {"attn_q": 1e6, "attn_k": 1e-2, "attn_norm": 1e-2},
        {"ffn_up": 1e7, "ffn_down": 1e-7},
        {"ffn_norm": 1e8, "ffn_gate": 1e-8, "ffn_up": 1e-8},
        {"ffn_down": 1e6},
    ],
    ids=["queries", "feed-forward", "normed input", "residual"],
)
def test_activations_and_weights_beyond_f16(card, write, factors):
    path = write(scale(TinyModel("F32", SMALL), factors))
    tokens = random_tokens(sum(BATCHES))
    assert_close(in_batches(on_gpu(path), tokens), logits_of(on_cpu(path), tokens))


def test_attention_scores_beyond_f16(card, write):
    """Each query then picks one position. Rounding may tip a near tie, so not every row counts."""
    model = TinyModel("F32", replace(SMALL, layers=1))
    path = write(scale(model, {"attn_q": 1e3, "attn_k": 1e3}))
    tokens = random_tokens(sum(BATCHES))
    errors = map(relative_error, in_batches(on_gpu(path), tokens), logits_of(on_cpu(path), tokens))
    assert np.quantile(list(errors), 0.9) < F16_ERROR


SPOILED = ["blk.0.attn_q", "blk.0.ffn_gate", "output"]


@pytest.mark.parametrize(
    ("format", "tensor"),
    some_quick(itertools.product(FORMATS, SPOILED), zip(FORMATS, itertools.cycle(SPOILED))),
)
def test_a_nan_weight_is_never_laundered(card, write, format, tensor):
    model = TinyModel(format, Shape(layers=1))
    model.tensors[f"{tensor}.weight"].corrupt(np.nan, row=5)
    context = on_gpu(write(model))
    for count in (1, 9):
        with pytest.raises(NumericError, match="non-finite"):
            logits_of(context, random_tokens(count))


def test_a_key_beyond_the_cache_is_named(gpu, write):
    context = on_gpu(write(scale(TinyModel("F32", SMALL), {"attn_k": 1e6})))
    with pytest.raises(NumericError, match=r"layer 0 .* range of 65504"):
        logits_of(context, random_tokens(3))
    assert layers_by_device(context) == {"cuda:0": range(2)}
