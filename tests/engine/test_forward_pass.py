"""Logits against a plain numpy forward pass, for every format and for awkward sizes."""

from dataclasses import replace

import numpy as np
import pytest

from support.decoding import logits_of, open_context, random_tokens, rows_for
from support.numpy_llama import assert_matches_numpy
from support.tiny_gguf import FLOAT_FORMATS, FORMATS, SMALL, Shape, Tensor, TinyModel, every_format
from surefoot.native.context import Output, Weights

pytestmark = pytest.mark.usefixtures("kernel_set")

TOKENS = random_tokens(141)  # Three pages and two passes, and no multiple of a tile.


def check(tmp_path, model, tokens=TOKENS, **settings):
    context = open_context(model.write(tmp_path / "model.gguf"), **settings)
    assert_matches_numpy(logits_of(context, tokens), model, tokens)


@pytest.mark.parametrize("tied_output", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_each_format(tmp_path, format, tied_output):
    check(tmp_path, TinyModel(format, Shape(hidden=768, tied_output=tied_output)))


@pytest.mark.parametrize("start", range(len(FORMATS)))
def test_mixed_formats(tmp_path, start):
    check(tmp_path, TinyModel(every_format(start), Shape(biases=True), seed=start))


@pytest.mark.parametrize("format", FORMATS)
def test_rows_that_fill_no_panel(tmp_path, format):
    """Only the matrices that read the residual stream can have any number of rows."""
    shape = Shape(hidden=77, heads=3, kv_heads=1, head_size=14, vocab_size=263, biases=True)

    def format_of(name):
        return "F32" if "attn_output" in name or "ffn_down" in name else format

    check(tmp_path, TinyModel(format_of, shape))


@pytest.mark.parametrize("weights", [Weights.COPY, Weights.MAPPED], ids=lambda mode: mode.name)
@pytest.mark.parametrize("width", [7, 33, 95])
@pytest.mark.parametrize("format", FLOAT_FORMATS)
def test_float_columns_that_fill_no_block(tmp_path, format, width, weights):
    shape = Shape(width=width, hidden=width + 12, heads=3, kv_heads=3, head_size=6)
    check(tmp_path, TinyModel(format, shape), weights=weights)


@pytest.mark.parametrize("format", ["F16", "Q8_0", "Q4_K", "Q6_K"])
def test_long_rows(tmp_path, format):
    check(tmp_path, TinyModel(format, Shape(hidden=256 * 33, layers=1)), TOKENS[:21])


@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_size", "rope_size"),
    [
        (1, 1, 2, 2),
        (2, 2, 7, 6),
        (6, 2, 12, 12),
        (5, 1, 20, 8),
        (7, 1, 64, 16),
        (18, 2, 24, 24),
        (2, 1, 80, 32),
        (3, 3, 100, 100),
        (33, 1, 8, 8),
        (4, 1, 128, 128),
        (2, 1, 256, 64),
    ],
)
def test_attention_shapes(tmp_path, heads, kv_heads, head_size, rope_size):
    shape = replace(SMALL, heads=heads, kv_heads=kv_heads, head_size=head_size, rope_size=rope_size)
    check(tmp_path, TinyModel("F32", shape))


@pytest.mark.parametrize(
    "metadata",
    [
        {"llama.rope.freq_base": 500000.0},
        {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 4.0},
        {"llama.attention.scale": 0.125},
        {"llama.attention.layer_norm_rms_epsilon": 0.25},
        {"llama.attention.key_length": None, "llama.attention.value_length": None},
    ],
    ids=lambda metadata: next(iter(metadata)),
)
def test_metadata_is_obeyed(tmp_path, metadata):
    check(tmp_path, TinyModel("F32", SMALL, metadata=metadata))


def test_a_divisor_for_each_rope_frequency(tmp_path):
    model = TinyModel("F32", SMALL)
    model.tensors["rope_freqs.weight"] = Tensor.of(np.array([1, 2.5, 8, 8]))
    check(tmp_path, model)


def test_settings_override_the_rope_of_the_file(tiny_path):
    context = open_context(tiny_path, rope_freq_base=300.0, rope_freq_scale=0.5)
    overrides = {"llama.rope.freq_base": 300.0, "llama.rope.scaling.factor": 2.0}
    model = TinyModel("F32", SMALL, metadata=overrides)
    assert_matches_numpy(logits_of(context, TOKENS), model, TOKENS)


def test_far_positions(tmp_path):
    shape = replace(SMALL, heads=2, kv_heads=1, context_length=4096)
    check(tmp_path, TinyModel("F32", shape), random_tokens(2100))


@pytest.mark.parametrize("format", ["F32", "Q4_K"])
def test_hidden_states(tmp_path, format):
    model = TinyModel(format)
    context = open_context(model.write(tmp_path / "model.gguf"))
    outputs = context.decode(rows_for(context.create_sequence(), TOKENS, output=Output.HIDDEN))
    assert len(outputs.logits) == 0
    assert_matches_numpy(outputs.hidden, model, TOKENS, "hidden")
