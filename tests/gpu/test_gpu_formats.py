"""The rarer weight formats on a GPU. test_gpu_parity.py has the usual ones."""

import numpy as np
import pytest
from gpu_reference import assert_no_worse_than_cpu, on_gpu

from support.decoding import logits_of, random_tokens
from support.tiny_gguf import BLOCKS, MIN_SCALE_RATIOS, OTHER_FORMATS, Shape, TinyModel
from surefoot.errors import NumericError

# One batch for each kind of matrix kernel: tiles, a few tokens, and single tokens.
BATCHES = (12, 3, 1, 1)


def assert_every_kernel_no_worse_than_cpu(model, path):
    assert_no_worse_than_cpu(on_gpu(path), model, path, BATCHES)


@pytest.mark.parametrize("format", OTHER_FORMATS)
def test_each_format(card, write, format):
    """Rows have several blocks, and an odd number of them where blocks are small."""
    size = BLOCKS[format].size
    shape = Shape(hidden=512 if size == 256 else 5 * size, layers=1, vocab_size=263, biases=True)
    model = TinyModel(format, shape)
    assert_every_kernel_no_worse_than_cpu(model, write(model))


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40], ids=["tiny", "huge"])
def test_mxfp4_scales_beyond_the_range_of_f16(card, write, factor):
    model = TinyModel("MXFP4", Shape(width=64, hidden=64, heads=2, layers=1))
    exponents = model.tensors["output.weight"].data[:, :: BLOCKS["MXFP4"].bytes]
    exponents[:] = exponents + np.log2(factor)
    assert_every_kernel_no_worse_than_cpu(model, write(model))


def test_a_nan_scale_is_never_laundered(card, write):
    cases = [(name, 0) for name in OTHER_FORMATS if name != "NVFP4"]
    for format, scale in cases + [(name, 1) for name in MIN_SCALE_RATIOS]:
        model = TinyModel(
            lambda name, format=format: format if "ffn_down" in name else "Q8_0",
            Shape(width=32, heads=1, kv_heads=1, layers=1),
        )
        model.tensors["blk.0.ffn_down.weight"].corrupt(np.nan, row=5, scale=scale)
        context = on_gpu(write(model))
        for count in (1, 9):
            with pytest.raises(NumericError, match="non-finite"):
                logits_of(context, random_tokens(count))
