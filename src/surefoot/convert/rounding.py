"""The errors that rounding a matrix makes, slice by slice."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from surefoot.convert.encoding import encoded_size, encoded_slices, float_slices
from surefoot.convert.tensors import Floats, Rows, Tensor
from surefoot.native.quantizer import Importance, Quantizer

_DITHER = 0.15  # Of the next row: about half a step of four bits.


def errors_in(
    tensor: Tensor, kind: GGMLQuantizationType, importance: Importance
) -> Iterator[Floats]:
    slices = zip(float_slices(tensor), encoded_slices(tensor, kind, importance), strict=True)
    for exact, encoded in slices:
        yield _decoded(encoded, kind, exact) - exact


def typical_errors(
    tensor: Tensor, importance: Importance | None
) -> Iterator[tuple[Floats, Floats]]:
    """Each slice, and errors like those of four bits. Weights that were quantized before would
    have none, so they are first moved off their grid."""
    is_whole = tensor.shape[-1] % GGML_QUANT_SIZES[GGMLQuantizationType.Q4_K][0] == 0
    kind = GGMLQuantizationType.Q4_K if is_whole else GGMLQuantizationType.Q4_1
    first = 0
    with closing(Quantizer(kind, tensor.shape, importance)) as quantizer:
        for exact in float_slices(tensor):
            moved = exact + _DITHER * np.roll(exact, 1, axis=0)
            size = encoded_size(moved.shape, kind)
            encoded = quantizer.encode(first, GGMLQuantizationType.F32, moved, size)
            yield exact, _decoded(encoded, kind, moved) - moved
            first += len(exact)


def _decoded(encoded: Rows, kind: GGMLQuantizationType, like: Floats) -> Floats:
    with closing(Quantizer(GGMLQuantizationType.F32, like.shape, threads=1)) as decoder:
        return decoder.encode(0, kind, encoded, like.nbytes).view(np.float32).reshape(like.shape)
