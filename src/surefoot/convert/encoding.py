"""Encoding a tensor in a weight format, slice by slice."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from surefoot.convert.tensors import ALL_COLUMNS, Floats, Rows, Shape, Tensor, matrix_shape
from surefoot.errors import ModelFileError, NumericError, UnsupportedModelError
from surefoot.native.quantizer import Importance, Quantizer

# 4 MB as F32: large enough to hide the cost of a read, and no burden with its temporaries.
_SLICE_VALUES = 1 << 20
_STRIP_ROWS = 16  # The engine encodes so many at once.
# The engine decodes no integers, and these floats have no NaN that a converter lets through.
_UNCHECKED = [GGMLQuantizationType[n] for n in ("I8", "I16", "I32", "I64", "F64", "MXFP4", "NVFP4")]


def encoded_size(shape: Shape, kind: GGMLQuantizationType) -> int:
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    return math.prod(shape) // block_values * block_bytes


def row_slices(tensor: Tensor) -> Iterator[tuple[int, int]]:
    height, width = matrix_shape(tensor.shape)
    step = max(1, _SLICE_VALUES // width)
    step -= step % _STRIP_ROWS if step > _STRIP_ROWS else 0
    return ((start, min(start + step, height)) for start in range(0, height, step))


def encoded_slices(
    tensor: Tensor, kind: GGMLQuantizationType, importance: Importance | None = None
) -> Iterator[Rows]:
    if not math.prod(tensor.shape):
        return
    is_copied = tensor.packed == kind
    if is_copied and kind in _UNCHECKED:
        yield from (_read(tensor, *rows) for rows in row_slices(tensor))
        return
    kind = GGMLQuantizationType.F32 if is_copied else kind  # Only to find any NaN.
    source = GGMLQuantizationType.F32 if tensor.packed is None else tensor.packed
    shape = tensor.shape if len(tensor.shape) > 1 else matrix_shape(tensor.shape)
    with closing(Quantizer(kind, shape, importance)) as quantizer:
        for start, stop in row_slices(tensor):
            rows, size = _read(tensor, start, stop), encoded_size((stop - start, shape[-1]), kind)
            try:
                encoded = quantizer.encode(start, source, rows, size)
            except NumericError:
                raise ModelFileError(
                    f"Tensor {tensor.source} holds NaN or infinity; the model is damaged, so get "
                    "another"
                ) from None
            except UnsupportedModelError as error:
                raise UnsupportedModelError(
                    f"Tensor {tensor.source} has {error}; convert to f32"
                ) from None
            yield rows if is_copied else encoded


def float_slices(tensor: Tensor) -> Generator[Floats, None, None]:
    for encoded in encoded_slices(tensor, GGMLQuantizationType.F32):
        yield encoded.view(np.float32).reshape(-1, matrix_shape(tensor.shape)[1])


def _read(tensor: Tensor, start: int, stop: int) -> Rows:
    # Overflow is judged by its result, so NumPy's warnings about it would be noise.
    with np.errstate(all="ignore"):
        rows = tensor.read(start, stop, ALL_COLUMNS)
        return np.ascontiguousarray(rows, np.float32 if tensor.packed is None else None)
