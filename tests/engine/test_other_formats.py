"""The rarer weight formats keep the promises that other tests check on the usual ones."""

import numpy as np
import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.numpy_llama import assert_matches_numpy
from support.tiny_gguf import (
    ALL_FORMATS,
    BLOCKS,
    MIN_SCALE_RATIOS,
    OTHER_FORMATS,
    Shape,
    TinyModel,
    every_format,
)
from surefoot.errors import NumericError
from surefoot.native.context import Weights

TOKENS = random_tokens(43)
# The last panel of the output is not full, and embeddings are read back from its panels.
SHAPE = Shape(hidden=512, vocab_size=263, tied_output=True, biases=True)


@pytest.mark.parametrize("format", OTHER_FORMATS)
def test_the_right_answer_however_it_is_run(tmp_path, kernel_set, format):
    model = TinyModel(format, SHAPE)
    path = model.write(tmp_path / "model.gguf")
    logits = logits_of(open_context(path, weights=Weights.COPY, threads=1), TOKENS)
    assert_matches_numpy(logits, model, TOKENS)
    for weights, chunk in [(Weights.COPY, 1), (Weights.COPY, 4), (Weights.MAPPED, 7)]:
        context = open_context(path, weights=weights, threads=2)
        assert_same_bits(logits_of(context, TOKENS[:10], chunk), logits[:10])


@pytest.mark.parametrize("start", [0, 4, 8, 12, 16])
def test_mixed_with_the_usual_ones(tmp_path, start):
    """Matrices that share an input may need it prepared in different ways."""
    mix = np.random.default_rng(start).permutation(ALL_FORMATS).tolist()
    model = TinyModel(every_format(start, mix), Shape(layers=3))
    context = open_context(model.write(tmp_path / "model.gguf"))
    assert_matches_numpy(logits_of(context, TOKENS), model, TOKENS)


@pytest.mark.parametrize("format", [name for name in OTHER_FORMATS if BLOCKS[name].size < 256])
def test_small_blocks_in_rows_that_hold_no_large_one(tmp_path, format):
    size = BLOCKS[format].size
    model = TinyModel(format, Shape(width=3 * size, hidden=5 * size, heads=4, kv_heads=1))
    context = open_context(model.write(tmp_path / "model.gguf"))
    assert_matches_numpy(logits_of(context, TOKENS), model, TOKENS)


@pytest.mark.parametrize(
    ("format", "scale"),
    [(name, 0) for name in OTHER_FORMATS if name != "NVFP4"]
    + [(name, 1) for name in OTHER_FORMATS if name in MIN_SCALE_RATIOS],
)
def test_a_scale_that_is_not_finite_raises(tmp_path, kernel_set, format, scale):
    for name, value in [("token_embd", np.nan), ("blk.0.ffn_gate", -np.inf), ("output", np.nan)]:
        model = TinyModel(format, Shape(layers=1))
        model.tensors[f"{name}.weight"].corrupt(value, row=TOKENS[0] % 256, scale=scale)
        context = open_context(model.write(tmp_path / "model.gguf"), threads=1)
        for count in (1, 6):
            with pytest.raises(NumericError, match="non-finite"):
                logits_of(context, [TOKENS[0] % 256] * count)
