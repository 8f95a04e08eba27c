"""The byte format of everything that is saved: sections, under a version and a checksum.

Little-endian: a 4-byte tag, u32 version, u32 CRC-32 of all that follows, and then for each section
a u64 size and its bytes. A later version has more sections, and is written only if they are needed.
"""

import struct
import zlib

from surefoot.errors import SavedStateError

_HEADER = struct.Struct("<4sII")
_SIZE = struct.Struct("<Q")

Bytes = bytes | memoryview


def pack(tag: bytes, *sections: Bytes, version: int = 1) -> bytes:
    parts = [part for section in sections for part in (_SIZE.pack(len(section)), section)]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([_HEADER.pack(tag, version, checksum), *parts])


def unpack(tag: bytes, data: object, *counts: int) -> list[memoryview]:
    """`counts` are how many sections each version has."""
    view = memoryview(data if isinstance(data, bytes | bytearray) else b"")
    if len(view) < _HEADER.size or view[: len(tag)] != tag:
        raise SavedStateError("The state was not saved by Surefoot: evaluate its tokens again")
    _, version, checksum = _HEADER.unpack_from(view)
    if not 1 <= version <= len(counts):
        raise SavedStateError(
            f"The state has format version {version}, and this release reads up to version "
            f"{len(counts)}: upgrade Surefoot"
        )
    count, rest = counts[version - 1], view[_HEADER.size :]
    sections: list[memoryview] = []
    is_whole = zlib.crc32(rest) == checksum
    while is_whole and len(rest) >= _SIZE.size and len(sections) < count:
        end = _SIZE.size + _SIZE.unpack_from(rest)[0]
        is_whole = end <= len(rest)
        sections.append(rest[_SIZE.size : end])
        rest = rest[end:]
    if not is_whole or len(rest) or len(sections) != count:
        raise SavedStateError("The state is damaged or cut off: evaluate its tokens again")
    return sections


def peek_first(tag: bytes, data: object, size: int) -> bytes | None:
    """The first section if it has that size, unchecked."""
    start = _HEADER.size + _SIZE.size
    if isinstance(data, bytes) and data.startswith(tag) and len(data) >= start + size:
        return data[start : start + size]
    return None
