"""Tells a file's format from its first bytes."""

import re
from typing import NamedTuple

from surefoot.errors import PictureError


class FileFormat(NamedTuple):
    name: str
    signature: bytes  # A pattern.
    plugin: str | None = None  # Pillow's. A format without one is known only to be refused by name.


_FORMATS = (
    FileFormat("JPEG", rb"\xff\xd8\xff", "Jpeg"),
    FileFormat("PNG", rb"\x89PNG", "Png"),
    FileFormat("WebP", rb"RIFF....WEBP", "WebP"),
    FileFormat("GIF", rb"GIF8[79]a", "Gif"),
    FileFormat("BMP", rb"BM.{12}.\0\0\0", "Bmp"),
    FileFormat("TIFF", rb"II[*+]\0|MM\0[*+]", "Tiff"),
    FileFormat("AVIF", rb"....ftyp(avi[fs]|m[is]f1.{4,20}avif)", "Avif"),
    FileFormat("a HEIC photo", rb"....ftyp(he[iv][cxms]|m[is]f1)"),
    FileFormat("a video", rb"....ftyp|\x1aE\xdf\xa3"),
    FileFormat("a JPEG XL picture", rb"\xff\x0a|\0\0\0\x0cJXL "),
    FileFormat("a PDF document", rb"%PDF"),
    FileFormat("PostScript", rb"%!PS|\xc5\xd0\xd3\xc6"),
    FileFormat("a web page", rb"(?i)\s*<(!doctype html|html)"),
    FileFormat("an SVG drawing, or other XML", rb"(\xef\xbb\xbf)?\s*<(svg|\?xml|!DOCTYPE svg)"),
)


def format_of(data: bytes) -> FileFormat | None:
    head = data[:256]
    return next((each for each in _FORMATS if re.match(each.signature, head, re.DOTALL)), None)


def readable_format(data: bytes) -> FileFormat:
    if (found := format_of(data)) and found.plugin:
        return found
    what = found.name if found else "in no format that is known" if data else "empty"
    *others, last = (each.name for each in _FORMATS if each.plugin)
    raise PictureError(f"The file is {what}: give a {', '.join(others)} or {last} picture")
