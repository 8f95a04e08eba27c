"""Checkpoints that are released quantized: in FP8, which is widened, or MXFP4, which is kept."""

import math
from collections.abc import Mapping

import numpy as np
from gguf import GGMLQuantizationType

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document
from surefoot.convert.safetensors import StoredTensor
from surefoot.convert.tensors import (
    ALL_COLUMNS,
    Indices,
    Rows,
    Tensor,
    matrix_shape,
    picked_rows,
)
from surefoot.errors import ModelFileError, UnsupportedModelError

_MXFP4_VALUES = 32  # In a block, which has one byte for its scale and one for every two values.
_MXFP4_NAN = 255


def refuse_other_quantizations(config: Document) -> None:
    for key in ("quantization_config", "quantization"):  # The second is MLX's.
        settings = config.section(key)
        method = settings.optional("quant_method", str) or "an unnamed method"
        is_gpt_oss = (method, config.fields.get("model_type")) == ("mxfp4", "gpt_oss")
        if settings.fields and method != "fp8" and not is_gpt_oss:
            raise UnsupportedModelError(
                f"{config.origin} describes a checkpoint already quantized with {method}; "
                "use the unquantized model or a GGUF file of it"
            )


def refuse_rotations(checkpoint: Checkpoint) -> None:
    """Such weights look like any others, and would give nonsense."""
    if "hadamard_packing.json" in checkpoint.files:
        raise UnsupportedModelError(
            f"{checkpoint.origin} has weights with a Hadamard rotation (hadamard_packing.json), "
            "which cannot be converted; use a GGUF file of it"
        )


def join_scales(stored: Mapping[str, StoredTensor], config: Document) -> dict[str, Tensor]:
    """Makes one tensor of each quantized one and its scales."""
    tensors: dict[str, Tensor] = {}
    scale_names = set()
    for name, tensor in stored.items():
        if name.endswith("_blocks") and (key := name.removesuffix("blocks") + "scales") in stored:
            tensors[name] = _mxfp4(tensor, stored[key])
        elif tensor.dtype == "F8_E4M3" and (key := f"{name}_scale_inv") in stored:
            tensors[name] = _fp8(tensor, stored[key].as_floats(), config)
        else:
            continue
        # Activations are not quantized here, so their scale has no use.
        scale_names |= {key, name.removesuffix("weight") + "activation_scale"}
    plain = [name for name in stored if name not in tensors and name not in scale_names]
    return tensors | {name: stored[name].as_floats() for name in plain}


def _fp8(codes: StoredTensor, scales: Tensor, config: Document) -> Tensor:
    """Each matrix has one scale, or one for each of its tiles."""
    if len(codes.shape) < 2 or 0 in codes.shape:
        raise _unfit_scales(codes)
    *outer, height, width = codes.shape
    tile = [height, width]
    if matrix_shape(scales.shape) != (math.prod(outer), 1):
        tile = config.section("quantization_config").counts("weight_block_size", 2, [128, 128])
        if scales.shape != (*outer, math.ceil(height / tile[0]), math.ceil(width / tile[1])):
            raise _unfit_scales(codes)

    def scale_row(row: Indices) -> Indices:
        return row // height * math.ceil(height / tile[0]) + row % height // tile[0]

    def read(start: int, stop: int, columns: slice) -> Rows:
        by_tile = picked_rows(scales, scale_row).read(start, stop, ALL_COLUMNS)
        factors = by_tile[:, np.arange(width)[columns] // tile[1]]
        return np.asarray(codes.read_rows(start, stop, columns) * factors)

    return Tensor(codes.name, codes.shape, read)


def _mxfp4(codes: StoredTensor, scales: StoredTensor) -> Tensor:
    is_bytes = codes.dtype == scales.dtype == "U8"
    if not is_bytes or len(scales.shape) < 2 or codes.shape != (*scales.shape, _MXFP4_VALUES // 2):
        raise _unfit_scales(codes)
    blocks = scales.shape[-1]

    def read(start: int, stop: int, _: slice) -> Rows:
        exponents = scales.read_rows(start, stop, ALL_COLUMNS).reshape(-1, 1)
        if (exponents == _MXFP4_NAN).any():
            raise ModelFileError(
                f"Tensor {scales.name} holds NaN; the checkpoint is damaged, so get another"
            )
        # A byte holds values 2i and 2i + 1 in the checkpoint, but i and i + 16 in GGUF.
        pairs = codes.read_rows(start * blocks, stop * blocks, ALL_COLUMNS)
        values = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(-1, 2, _MXFP4_VALUES // 2)
        packed = np.concatenate([exponents, values[:, 0] | values[:, 1] << 4], axis=1)
        return packed.reshape(stop - start, -1)

    shape = (*scales.shape[:-1], blocks * _MXFP4_VALUES)
    return Tensor(codes.name, shape, read, GGMLQuantizationType.MXFP4)


def _unfit_scales(codes: StoredTensor) -> ModelFileError:
    return ModelFileError(
        f"Tensor {codes.name} in {codes.path} does not fit its scales; download the model again"
    )
