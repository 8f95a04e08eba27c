"""The lines of a batch's input."""

import codecs
import hashlib
import io
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from surefoot.errors import InvalidArgumentError
from surefoot.server.protocols.bodies import Json
from surefoot.util.text_files import cause_of, decode_text

# A longer line is read again when its turn comes, since a batch of pictures can exceed the RAM.
_MOST_KEPT_BYTES = 64 << 10
_HEAD_BYTES = 1 << 20  # These show the file's encoding.


class _Extent(NamedTuple):
    path: Path
    start: int
    size: int


@dataclass(frozen=True)
class Line:
    number: int
    id: str  # Follows from its text, so that a later run knows whether it has been answered.
    custom_id: str | None
    text: bytes | _Extent
    fault: str  # Why it cannot be run, if that shows without a model.

    def request(self) -> Json:
        text = self.text if isinstance(self.text, bytes) else self._read_again(self.text)
        request: Json = json.loads(text.decode())
        return request

    def _read_again(self, extent: _Extent) -> bytes:
        with suppress(OSError), extent.path.open("rb") as file:
            file.seek(extent.start)
            if _id_of(text := _trimmed(file.read(extent.size))) == self.id:
                return text
        raise InvalidArgumentError(
            f"Line {self.number} of {extent.path} has changed, or can no longer be read: run the "
            "command again"
        )


def read_lines(path: Path) -> list[Line]:
    lines = []
    numbers: dict[str, int] = {}
    for number, (raw, extent) in enumerate(_raw_lines(path), 1):
        if not (text := _trimmed(raw)):
            continue
        custom_id, fault = _check(text)
        if custom_id is not None and numbers.setdefault(custom_id, number) != number:
            fault = f"its custom_id is that of line {numbers[custom_id]}"
        kept = extent if extent and len(text) > _MOST_KEPT_BYTES else text
        lines.append(Line(number, _id_of(text), custom_id, kept, fault))
    return lines


def _raw_lines(path: Path) -> Iterator[tuple[bytes, _Extent | None]]:
    """In UTF-8. A byte that is not UTF-8 spoils only its own line."""
    place, start = Path(os.path.expanduser(path)).absolute(), 0
    try:
        with place.open("rb") as file:
            source = _as_utf8(file)
            for raw in (each for piece in source for each in piece.splitlines(keepends=True)):
                yield raw, _Extent(place, start, len(raw)) if source is file else None
                start += len(raw)
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(f"Cannot read {path}: {cause_of(error)}") from None


def _as_utf8(file: BinaryIO) -> BinaryIO:
    """The file itself, if parts of it can be read again as they are."""
    head = file.read(_HEAD_BYTES)
    if file.seekable() and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decode_text(head, "surrogateescape")
        file.seek(-len(head), os.SEEK_CUR)
        return file
    text = decode_text(head + file.read(), "surrogateescape")
    return io.BytesIO(text.encode(errors="surrogateescape"))


def _trimmed(raw: bytes) -> bytes:
    """Files that were joined have a mark at the start of each."""
    return raw.removeprefix(codecs.BOM_UTF8).strip()


def _id_of(text: bytes) -> str:
    return f"batch_req_{hashlib.sha256(text).hexdigest()[:32]}"


def _check(text: bytes) -> tuple[str | None, str]:
    try:
        request = json.loads(text.decode())
    except UnicodeDecodeError:
        return None, "it is not UTF-8: save the file in that encoding"
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        return None, f"it is not valid JSON: {cause}. Put one whole request on each line"
    if not isinstance(request, dict) or not isinstance(request.get("custom_id"), str):
        return None, "it must be an object with a custom_id, a url and a body"
    if request.get("method", "POST") != "POST":
        return request["custom_id"], "its method must be POST"
    if not isinstance(request.get("url"), str) or not isinstance(request.get("body"), dict):
        return request["custom_id"], "it needs a url, and an object as its body"
    return request["custom_id"], ""
