"""Reading safetensors files a few rows at a time.

A file is a little-endian 64-bit length, a JSON header of that length, then the tensors' bytes.
Rows are read, not mapped: mapped pages would count as resident until the whole model did.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.convert.checkpoint import WHOLE_WEIGHTS, Checkpoint, top_level_safetensors
from surefoot.convert.documents import Document, read_json, reading, refuse_lfs_pointer
from surefoot.convert.tensors import Floats, Rows, Tensor, matrix_shape
from surefoot.errors import ModelFileError, UnsupportedModelError

_INDEX = "model.safetensors.index.json"
_LENGTH_BYTES = 8
_LARGEST_HEADER = 100_000_000  # The format's own limit.
_FLOATS = ("F32", "F16", "BF16")
_ITEM_BYTES = {"F32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "U8": 1}


@dataclass(frozen=True)
class StoredTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    path: Path
    offset: int

    def as_floats(self) -> Tensor:
        if self.dtype not in _FLOATS:
            raise UnsupportedModelError(
                f"Tensor {self.name} in {self.path} is {self.dtype}, and only "
                f"{', '.join(_FLOATS)} can be converted; use the unquantized model or a GGUF "
                "file of it"
            )
        return Tensor(self.name, self.shape, self.read_rows)

    def read_rows(self, start: int, stop: int, columns: slice) -> Rows:
        """Gives `matrix[start:stop, columns]`: bytes as they are, and all else as F32."""
        item_bytes, (_, width) = _ITEM_BYTES[self.dtype], matrix_shape(self.shape)
        first, last, _ = columns.indices(width)
        with reading(self.path), self.path.open("rb") as file:

            def read(item: int, count: int) -> bytes:
                file.seek(self.offset + item * item_bytes)
                return file.read(count * item_bytes)

            if last - first == width:
                data = read(start * width, (stop - start) * width)
            else:
                data = b"".join(read(r * width + first, last - first) for r in range(start, stop))
            return _decode(data, self.dtype).reshape(stop - start, last - first)


def read_tensor_index(
    checkpoint: Checkpoint, config: Document, is_wanted: Callable[[str], object] = bool
) -> dict[str, StoredTensor]:
    """A shard without a wanted tensor is left out, and so is not downloaded."""
    tensors: dict[str, StoredTensor] = {}
    for shard in _shard_names(checkpoint, config, is_wanted):
        for tensor in read_header(checkpoint.path_of(shard)):
            if tensor.name in tensors:
                raise ModelFileError(
                    f"{checkpoint.origin} holds tensor {tensor.name} in two files; "
                    "download the model again"
                )
            tensors[tensor.name] = tensor
    return tensors


def _shard_names(
    checkpoint: Checkpoint, config: Document, is_wanted: Callable[[str], object]
) -> list[str]:
    usual = (name for name in (WHOLE_WEIGHTS, _INDEX) if name in checkpoint.files)
    name = config.optional("transformers_weights", str) or next(usual, None)
    if name is None:
        shards = top_level_safetensors(checkpoint.files)
        if len(shards) > 1:
            raise ModelFileError(
                f"{checkpoint.origin} has several safetensors files but no {_INDEX}; "
                "download that file too"
            )
        return shards
    if name not in checkpoint.files:
        raise ModelFileError(
            f"{checkpoint.origin} lacks {name}, which its config.json names; download it too"
        )
    if not name.endswith(".json"):
        return [name]
    index = read_json(checkpoint, name)
    with reading(index.origin):
        shards = sorted(
            {file for key, file in index.fields["weight_map"].items() if is_wanted(key)}
        )
    for shard in shards:
        if shard not in checkpoint.files:
            raise ModelFileError(f"{checkpoint.origin} lacks the shard {shard}; download it too")
    return shards


def read_header(path: Path) -> list[StoredTensor]:
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size
        start = file.read(64)
        refuse_lfs_pointer(start, path)
        header_bytes = int.from_bytes(start[:_LENGTH_BYTES], "little")
        if header_bytes > _LARGEST_HEADER:
            raise ModelFileError(f"{path} is not a safetensors file; download it again")
        data_start = _LENGTH_BYTES + header_bytes
        _require_size(path, size, data_start)
        file.seek(_LENGTH_BYTES)
        header = json.loads(file.read(header_bytes))
        header.pop("__metadata__", None)
        data_bytes = max((entry["data_offsets"][1] for entry in header.values()), default=0)
        _require_size(path, size, data_start + data_bytes)
        return [_stored_tensor(name, entry, path, data_start) for name, entry in header.items()]


def _require_size(path: Path, size: int, needed: int) -> None:
    if size < needed:
        raise ModelFileError(
            f"{path} is cut off: it has {size} bytes and needs {needed}; download it again"
        )


def _stored_tensor(name: str, entry: dict[str, Any], path: Path, data_start: int) -> StoredTensor:
    dtype, shape = entry["dtype"], tuple(entry["shape"])
    if not isinstance(dtype, str):
        raise TypeError(f"tensor {name} has an invalid type")
    begin, end = entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (begin, end, *shape)):
        raise ValueError(f"tensor {name} has an invalid shape or offset")
    if dtype in _ITEM_BYTES and end - begin != math.prod(shape) * _ITEM_BYTES[dtype]:
        raise ValueError(f"the size of tensor {name} contradicts its shape")
    return StoredTensor(name, shape, dtype, path, data_start + begin)


def _e4m3_values() -> Floats:
    """A sign, four bits of exponent and three of mantissa. All ones are NaN; none is infinite."""
    exponent, mantissa = np.divmod(np.arange(128), 8)
    sizes = np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 10)
    sizes[-1] = np.nan
    return np.concatenate([sizes, -sizes]).astype(np.float32)


def _decode(data: bytes, dtype: str) -> Rows:
    if dtype == "U8":
        return np.frombuffer(data, np.uint8)
    if dtype == "F8_E4M3":
        return _e4m3_values()[np.frombuffer(data, np.uint8)]
    if dtype == "BF16":  # The upper half of an F32. NumPy has no such type.
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, "<f2" if dtype == "F16" else "<f4").astype(np.float32, copy=False)
