"""Encoding a tensor in a weight format, slice by slice."""

import math
from collections.abc import Iterator

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize, quantize

from surefoot.convert.layout import OutputTensor
from surefoot.convert.tensors import ALL_COLUMNS, Tensor, matrix_shape
from surefoot.errors import ModelFileError, UnsupportedModelError

# 4 MB as F32: large enough to hide the cost of a read, and no burden with its temporaries.
_SLICE_VALUES = 1 << 20
_LARGEST_F16 = float(np.finfo(np.float16).max)


def storage_type(tensor: OutputTensor, weight_format: str) -> GGMLQuantizationType:
    shape = tensor.values.shape
    if tensor.values.packed is not None:
        return tensor.values.packed
    # Norms and biases are tiny, and readers expect them in F32.
    if len(shape) == 1 or ".weight" not in tensor.name:
        return GGMLQuantizationType.F32
    wanted = GGMLQuantizationType[tensor.substitutes.get(weight_format, weight_format).upper()]
    block_values, _ = GGML_QUANT_SIZES[wanted]
    return GGMLQuantizationType.F16 if shape[-1] % block_values else wanted


def encoded_size(tensor: Tensor, kind: GGMLQuantizationType) -> int:
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    return math.prod(tensor.shape) // block_values * block_bytes


def row_slices(tensor: Tensor) -> Iterator[tuple[int, int]]:
    height, width = matrix_shape(tensor.shape)
    step = max(1, _SLICE_VALUES // width)
    return ((start, min(start + step, height)) for start in range(0, height, step))


def encode_slice(tensor: Tensor, start: int, stop: int, kind: GGMLQuantizationType) -> bytes:
    name = tensor.source
    # Overflow is judged here by its result, so NumPy's warnings about it would be noise.
    with np.errstate(all="ignore"):
        rows = tensor.read(start, stop, ALL_COLUMNS)
        if tensor.packed is not None:
            return rows.tobytes()
        peak = float(np.abs(rows).max())
        if not math.isfinite(peak):
            raise ModelFileError(
                f"Tensor {name} holds NaN or infinity; the checkpoint is damaged, so get another"
            )
        encoded = quantize(rows, kind)
        # Block scales are F16 too, so no format overflows below F16's limit.
        if peak > _LARGEST_F16 and not np.isfinite(dequantize(encoded, kind)).all():
            raise UnsupportedModelError(
                f"Tensor {name} holds {peak:g}, which overflows {kind.name}; convert to f32"
            )
    return encoded.tobytes()
