"""Telling a model from its companions by the start of a GGUF file, which may not be here yet."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from surefoot.store.parts import is_part
from surefoot.util.interrupts import suppress

Kind = Literal["model", "companion"]

LARGEST_HEADER = 2**26
PROJECTOR_ARCHITECTURE = "clip"

_COMPANION_ARCHITECTURE = re.compile(r"clip|eagle\d*|dflash\d*|dspark\d*|.*[-_](assistant|mtp)")
_COMPANION_TYPES = ("adapter", "imatrix", "mmproj", "projector", "clip-vision")
_STRING, _ARRAY = 8, 9
_SCALAR_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
# A head for multi-token prediction has fewer. Past that, the vocabulary need not be read through.
_MOST_HEAD_TENSORS = 100


def kind_of_file(path: Path, name: str | None = None) -> Kind | None:
    """`name` is the one that it had, if it is kept under another."""
    if os.path.isfile(path):  # Opening a pipe would wait for a writer.
        with suppress(OSError), path.open("rb") as file:
            return kind_of_stream(iter(lambda: file.read(2**16), b""), name or path.name)
    return None


def kind_of_stream(chunks: Iterator[bytes], name: str) -> Kind | None:
    """None is for a header that cannot be read. The engine says why, if the file is chosen."""
    try:
        return "model" if _is_model(_Reader(chunks), is_part(name)) else "companion"
    except _UnreadableError:
        return None


def _is_model(reader: "_Reader", is_split: bool) -> bool:
    if reader.take(4) != b"GGUF" or reader.number(4) not in (2, 3):
        raise _UnreadableError
    tensors, key_count = reader.number(8), reader.number(8)
    if not tensors and not is_split:  # A vocabulary.
        return False
    may_be_head = has_architecture = False
    for _ in range(key_count):
        key = reader.text()
        if key.startswith("tokenizer.") and has_architecture and not may_be_head:
            return True
        value = reader.value(reader.number(4))
        if key == "general.type" and value in _COMPANION_TYPES:
            return False
        if key == "general.architecture":
            if _COMPANION_ARCHITECTURE.fullmatch(str(value)):
                return False
            has_architecture = True
        if key.endswith(".nextn_predict_layers") and value:
            may_be_head = not is_split and tensors <= _MOST_HEAD_TENSORS
    # Such a head has its model's metadata, but only the last blocks.
    return not may_be_head or any(reader.tensor().startswith("blk.0.") for _ in range(tensors))


class _UnreadableError(Exception):
    pass


class _Reader:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._buffer, self._left = chunks, bytearray(), LARGEST_HEADER

    def take(self, count: int) -> bytearray:
        self._left -= count
        while len(self._buffer) < count:
            if self._left < 0 or (chunk := next(self._chunks, None)) is None:
                raise _UnreadableError
            self._buffer += chunk
        data = self._buffer[:count]
        del self._buffer[:count]
        return data

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def text(self) -> str:
        return self.take(self.number(8)).decode(errors="replace")

    def value(self, kind: int) -> str | int | None:
        """An array is passed over, and a float is given as its bits."""
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            return self.number(self._size(kind))
        kind, count = self.number(4), self.number(8)
        if kind == _STRING:
            for _ in range(count):
                self.take(self.number(8))
        else:
            self.take(count * self._size(kind))
        return None

    def tensor(self) -> str:
        name = self.text()
        self.take(8 * self.number(4) + 12)  # Its shape, format and offset.
        return name

    def _size(self, kind: int) -> int:
        if kind not in _SCALAR_BYTES:
            raise _UnreadableError
        return _SCALAR_BYTES[kind]
