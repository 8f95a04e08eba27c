"""Encoding a tensor in a weight format, slice by slice."""

import math
from collections.abc import Iterator

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize, quantize

from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.store.conversion.layout import Floats, OutputTensor

# 4 MB as F32: large enough to hide the cost of a read, and no burden with its temporaries.
_SLICE_VALUES = 1 << 20
_LARGEST_F16 = float(np.finfo(np.float16).max)


def storage_type(tensor: OutputTensor, weight_format: str) -> GGMLQuantizationType:
    if len(tensor.shape) == 1:  # Norms and biases are tiny, and readers expect them in F32.
        return GGMLQuantizationType.F32
    wanted = GGMLQuantizationType[tensor.substitutes.get(weight_format, weight_format).upper()]
    block_values, _ = GGML_QUANT_SIZES[wanted]
    return GGMLQuantizationType.F16 if tensor.shape[-1] % block_values else wanted


def encoded_size(tensor: OutputTensor, kind: GGMLQuantizationType) -> int:
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    return math.prod(tensor.shape) // block_values * block_bytes


def encoded_slices(tensor: OutputTensor, kind: GGMLQuantizationType) -> Iterator[bytes]:
    group_values = tensor.row_group * math.prod(tensor.shape[1:])
    step = tensor.row_group * max(1, _SLICE_VALUES // group_values)
    for start in range(0, tensor.shape[0], step):
        rows = tensor.read_rows(start, min(start + step, tensor.shape[0]))
        yield _encode(rows, kind, tensor.source)


def _encode(rows: Floats, kind: GGMLQuantizationType, name: str) -> bytes:
    # Overflow is judged here by its result, so NumPy's warnings about it would be noise.
    with np.errstate(all="ignore"):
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
