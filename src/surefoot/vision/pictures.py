"""A picture as plain data, and the forms in which callers give one."""

import base64
import binascii
import hashlib
import io
import os
import re
import sys
import urllib.parse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from surefoot.errors import PictureError
from surefoot.util.lazy import lazy_property
from surefoot.vision import decoding, file_formats, sources
from surefoot.vision.limits import MAX_BYTES, MAX_PICTURES, MAX_PIXELS, check_bytes

__all__ = [
    "MAX_BYTES",
    "MAX_PICTURES",
    "MAX_PIXELS",
    "Opener",
    "Picture",
    "inline_picture",
    "naming",
    "opened_picture",
]

_DATA_URL = re.compile(r"\s*data:([^,]{0,1000}),", re.IGNORECASE)
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]{1,30})://", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_START = 96  # Characters of base64 that show a file's format.


@dataclass(frozen=True)
class Picture:
    """A file's bytes, which nothing has looked at yet, or else an image that is `decoded`."""

    data: bytes = field(repr=False)
    decoded: decoding.Decoded | None = field(default=None, hash=False)
    name: str = field(default="", compare=False)  # For errors: its path or URL.

    @lazy_property
    def digest(self) -> bytes:
        digest = hashlib.sha256(b"pixels" if self.decoded else b"file")
        for chunk in self.decoded.chunks() if self.decoded else [self.data]:
            digest.update(chunk)
        return digest.digest()

    def open(self) -> decoding.Source:
        """Reads only the header."""
        return decoding.Source(self.decoded or self.data)


Opener = Callable[[object], Picture]  # From what a message holds.


def inline_picture(source: object) -> Picture:
    """From bytes, a PIL image, a data: URL or bare base64. It never opens a path or a URL."""
    if isinstance(source, Picture):
        return source
    if isinstance(source, io.BytesIO):
        source = source.getvalue()
    if isinstance(source, bytes) and _is_base64(source[: 4 * _START].decode("latin-1")):
        source = source.decode("latin-1")  # As b64encode gives it.
    if isinstance(source, bytes | bytearray | memoryview):
        check_bytes(len(source))
        return Picture(bytes(source))
    if isinstance(source, str) and (start := _DATA_URL.match(source)):
        # Clients often state the wrong type, so the content decides.
        return Picture(_from_data_url(start[1], source[start.end() :]))
    if isinstance(source, str) and _is_base64(source):
        return Picture(_from_base64(source))
    if isinstance(source, str | os.PathLike):
        text = os.fsdecode(source)
        what = "a URL" if _URL.match(text) else "not a picture in base64"
        raise PictureError(
            f"{sources.shown(text)} is {what}, and no URL or path is opened here: send the picture "
            "itself, as in data:image/png;base64,..."
        )
    # Whoever has an image has imported Pillow.
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(source, pillow.Image):
        return Picture(b"", decoding.Decoded.of(source))
    raise PictureError(
        f"A picture must be a string, a file's bytes or a PIL image, not {type(source).__name__}"
    )


def opened_picture(source: object) -> Picture:
    """Also from a path, or a file:, http: or https: URL. Never give it what a client sent."""
    if isinstance(source, os.PathLike):
        name = os.fsdecode(source)
        return Picture(sources.read_file(name), name=sources.shown(name))
    if not isinstance(source, str) or _DATA_URL.match(source) or _is_base64(source):
        return inline_picture(source)
    read = sources.read_url if _URL.match(source) else sources.read_file
    return Picture(read(source), name=sources.shown(source))


@contextmanager
def naming(number: int, name: str = "") -> Iterator[None]:
    """Makes an error say which of a conversation's pictures it is about."""
    try:
        yield
    except PictureError as error:
        error.args = (f"Picture {number}{f' ({name})' if name else ''}: {error}",)
        raise


def _from_data_url(header: str, content: str) -> bytes:
    if "base64" in header.lower() or _is_base64(content):
        return _from_base64(content)
    check_bytes(len(content) // 3)
    data = urllib.parse.unquote_to_bytes(content.encode(errors="replace"))
    check_bytes(len(data))
    return data


def _is_base64(text: str) -> bool:
    """Of a format that we know. A path can be valid base64, and a JPEG's starts with a slash."""
    start = _cleaned(text[: 4 * _START])[:_START]
    try:
        head = base64.b64decode(start[: len(start) // 4 * 4], validate=True)
    except binascii.Error:
        return False
    return file_formats.format_of(head) is not None


def _from_base64(text: str) -> bytes:
    check_bytes(len(text) // 2)  # Before any work, and with room for line breaks.
    letters = _cleaned(text)
    try:
        data = base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
    except binascii.Error:
        raise PictureError("The picture's base64 is damaged: encode the file again") from None
    check_bytes(len(data))
    return data


def _cleaned(text: str) -> bytes:
    """Clients break lines, use either alphabet, escape for URLs and leave the padding out."""
    letters = text.encode("ascii", errors="replace")
    if b"%" in letters:
        for character in b"+/=\n\r ":
            for escape in (b"%%%02X" % character, b"%%%02x" % character):
                letters = letters.replace(escape, bytes([character]))
    return letters.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
