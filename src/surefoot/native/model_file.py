"""A GGUF file's contents, whatever its architecture."""

import math
import os
import struct
from collections.abc import Iterator, Mapping
from ctypes import c_int64, create_string_buffer
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from surefoot.native import abi
from surefoot.native.handles import Floats, Handle, float_buffer
from surefoot.native.library import engine


@dataclass(frozen=True)
class ArrayValue:
    """Stands for a metadata array, whose elements stay in the file."""

    element_type: str
    length: int

    def __str__(self) -> str:
        return f"[{self.length} x {self.element_type}]"


Override = int | bool | float | str
MetadataValue = Override | ArrayValue


@dataclass(frozen=True)
class TensorInfo:
    index: int
    name: str
    format: str
    shape: tuple[int, ...]  # The contiguous dimension first, as in the file.
    bytes: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ModelFile:
    def __init__(self, path: Path, overrides: Mapping[str, Override] | None = None) -> None:
        """`path` may be any part of a split model."""
        self.overrides = overrides or {}
        entries = [_override(key, value) for key, value in self.overrides.items()]
        array = (abi.MetadataEntry * len(entries))(*entries)
        self.handle = Handle(engine().sf_model_free)
        pointer = self.handle.pointer
        engine().sf_model_open(os.fsencode(path), array, len(array), pointer)
        info = abi.ModelInfo()
        engine().sf_model_get_info(pointer, info)
        self.gguf_version: int = info.gguf_version
        self.size: int = info.file_bytes
        self._entry_count, self._tensor_count = info.metadata_count, info.tensor_count
        self.metadata = {str(each.key): _value(each) for each in self._entries()}

    def close(self) -> None:
        """Contexts and vocabularies made from the file live on."""
        self.handle.close()

    def setting(self, key: str) -> MetadataValue | None:
        """`key` lacks the architecture's prefix."""
        return self.metadata.get(f"{self.metadata.get('general.architecture')}.{key}")

    def integers(self, key: str) -> list[int]:
        """The elements of a metadata array; none if the key is missing."""
        value = self.metadata.get(key)
        values = (c_int64 * (value.length if isinstance(value, ArrayValue) else 0))()
        if value is not None:
            engine().sf_model_get_integers(self.handle.pointer, key.encode(), values, len(values))
        return list(values)

    def unread_overrides(self) -> list[str]:
        """The keys that overrides added, and that the engine has not asked for."""
        unread = (str(entry.key) for entry in self._entries() if entry.is_unread)
        return [key for key in unread if key in self.overrides]

    def tensors(self) -> list[TensorInfo]:
        return [self._tensor(index) for index in range(self._tensor_count)]

    def decode(self, tensor: TensorInfo) -> Floats:
        values = np.empty(tensor.shape[::-1], np.float32)
        engine().sf_model_decode_tensor(
            self.handle.pointer, tensor.index, float_buffer(values), values.size
        )
        return values

    def read(self, tensor: TensorInfo, offset: int, size: int) -> NDArray[np.uint8]:
        """Some of its bytes, as they are stored."""
        data = np.empty(size, np.uint8)
        pointer = self.handle.pointer
        engine().sf_model_read_tensor(pointer, tensor.index, offset, data.ctypes.data, size)
        return data

    def stored_metadata(self) -> Iterator[tuple[str, bytes]]:
        """Each key, with its whole entry as it is stored."""
        engine().sf_model_export_metadata(self.handle.pointer, None, 0, size := c_int64())
        buffer = create_string_buffer(size.value)
        engine().sf_model_export_metadata(self.handle.pointer, buffer, size.value, size)
        data, end = buffer.raw, 0
        while end < len(data):
            entry_size, key_size = struct.unpack_from("<qq", data, end)
            entry, end = data[end + 8 : end + 8 + entry_size], end + 8 + entry_size
            yield entry[8 : 8 + key_size].decode(errors="replace"), entry

    def _entries(self) -> Iterator[abi.MetadataEntry]:
        for index in range(self._entry_count):
            engine().sf_model_get_metadata(self.handle.pointer, index, entry := abi.MetadataEntry())
            yield entry

    def _tensor(self, index: int) -> TensorInfo:
        info = abi.TensorInfo()
        engine().sf_model_get_tensor(self.handle.pointer, index, info)
        shape = tuple(info.shape[: info.rank])
        return TensorInfo(index, str(info.name), str(info.format), shape, info.bytes)


def _value(entry: abi.MetadataEntry) -> MetadataValue:
    values: dict[int, MetadataValue] = {
        abi.Value.SIGNED: entry.integer,
        abi.Value.UNSIGNED: entry.integer % 2**64,
        abi.Value.BOOL: bool(entry.integer),
        abi.Value.REAL: entry.real,
        abi.Value.STRING: (text := str(entry.text)),
        abi.Value.ARRAY: ArrayValue(text, entry.integer),
    }
    return values[entry.kind]


def _override(key: str, value: Override) -> abi.MetadataEntry:
    if isinstance(value, str):
        return abi.MetadataEntry(key=_text(key), kind=abi.Value.STRING, text=_text(value))
    if isinstance(value, float):
        return abi.MetadataEntry(key=_text(key), kind=abi.Value.REAL, real=value)
    kind = abi.Value.BOOL if isinstance(value, bool) else abi.Value.SIGNED
    return abi.MetadataEntry(key=_text(key), kind=kind, integer=value)


def _text(text: str) -> abi.Text:
    """It keeps its bytes alive."""
    return abi.Text(create_string_buffer(data := text.encode()), len(data))
