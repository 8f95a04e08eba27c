"""Writes a TinyModel with nothing but numpy, for machines that lack the `gguf` package."""

import struct
from pathlib import Path

from support.tiny_gguf import BLOCKS, TinyModel

_ALIGNMENT = 32
# GGUF's type id and struct's code.
_NUMBER_TYPES = {bool: (7, "?"), int: (5, "i"), float: (6, "f")}
_UNSIGNED, _STRING, _ARRAY = 4, 8, 9


def write_plain(model: TinyModel, path: Path) -> Path:
    """A tensor that stands under several names is stored once."""
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(model.tensors), len(model.metadata))
    for key, value in model.metadata.items():
        is_count = type(value) is int and value >= 0  # llama.cpp insists that those are unsigned.
        type_id = _UNSIGNED if is_count else _type_id(value)
        header += _encode(key) + struct.pack("<I", type_id) + _encode(value)

    offsets, arrays, size = {}, [], 0
    for name, tensor in model.tensors.items():
        if id(tensor) not in offsets:
            offsets[id(tensor)] = size
            arrays.append(tensor.data)
            size += tensor.data.nbytes + -tensor.data.nbytes % _ALIGNMENT
        blocks = BLOCKS[tensor.format]
        *rows, row_bytes = tensor.data.shape
        shape = [row_bytes // blocks.bytes * blocks.size, *reversed(rows)]
        layout = f"<I{len(shape)}QIQ"
        header += _encode(name) + struct.pack(
            layout, len(shape), *shape, blocks.id, offsets[id(tensor)]
        )

    with path.open("wb") as file:
        for part in (header, *arrays):
            file.write(part)
            file.write(bytes(-file.tell() % _ALIGNMENT))
    return path


def _type_id(value: object) -> int:
    return {str: _STRING, list: _ARRAY}.get(type(value)) or _NUMBER_TYPES[type(value)][0]


def _encode(value: object) -> bytes:
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        return struct.pack("<IQ", _type_id(value[0]), len(value)) + b"".join(map(_encode, value))
    return struct.pack(f"<{_NUMBER_TYPES[type(value)][1]}", value)
