"""Text as people save it: UTF-8, UTF-16 or UTF-32, with any byte-order mark and line endings."""

import io
import json
import os
from typing import TextIO

StrPath = str | os.PathLike[str]


def open_text(path: StrPath, errors: str = "strict") -> TextIO:
    """Its lines end in `\\n`, and the mark is left out."""
    file = open(os.path.expanduser(path), "rb")  # noqa: SIM115 (the wrapper closes it)
    return io.TextIOWrapper(file, encoding_of(file.peek()), errors)


def read_text(path: StrPath, errors: str = "strict") -> str:
    with open_text(path, errors) as file:
        return file.read()


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """As `read_text`, for what has been read already."""
    return io.TextIOWrapper(io.BytesIO(data), encoding or encoding_of(data)).read()


def encoding_of(start: bytes) -> str:
    """By the mark, or else by the zero bytes of a first character that is ASCII."""
    return json.detect_encoding(start)


def cause_of(error: Exception) -> str:
    """Why a text file cannot be used, in one line."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if isinstance(error, UnicodeDecodeError) and error.encoding == "utf-8":
        return "it is not UTF-8: save it in that encoding"
    if isinstance(error, UnicodeDecodeError):
        return f"it is damaged {error.encoding[:6].upper()}: save it again, as UTF-8"
    return " ".join(str(error).split())
