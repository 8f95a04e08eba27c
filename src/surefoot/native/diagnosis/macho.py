"""Reads a macOS library."""

from dataclasses import replace

from surefoot.native.diagnosis.binary import Binary, DamagedFileError, Reader

_UNIVERSAL, _WIDE, _NARROW = b"\xca\xfe\xba\xbe", b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe"
MAGIC = (_UNIVERSAL, _WIDE, _NARROW)

_PROCESSORS = {7: "32-bit x86", 0x1000007: "x86-64", 12: "32-bit ARM", 0x100000C: "arm64"}
_DYLIB, _BUNDLE = 6, 8
_SEGMENT, _ID, _RPATH, _VERSION_MIN, _BUILD_VERSION = 0x19, 0xD, 0x8000001C, 0x24, 0x32
_NEEDS = (0xC, 0x8000001F, 0x80000023)  # Plain, re-exported and upward. A weak one may be absent.


def read(data: bytes, processor: str) -> Binary:
    """Of a universal file, gives the part for `processor`."""
    if not data.startswith(_UNIVERSAL):
        return _read_part(data)
    reader, parts = Reader(data, ">"), []
    for index in range(reader.fields("I", 4)[0]):
        offset, size = reader.fields("8xII4x", 8 + 20 * index)
        reader.require(offset + size)
        parts.append(_read_part(data[offset : offset + size]))
    if not parts:
        raise DamagedFileError("is damaged: it holds code for no processor")
    others = replace(parts[0], processor=" and ".join(part.processor for part in parts))
    return next((part for part in parts if part.processor == processor), others)


def _read_part(data: bytes) -> Binary:
    if not data.startswith((_WIDE, _NARROW)):
        raise DamagedFileError("is damaged: one of its parts has no Mach-O header")
    reader = Reader(data)
    machine, kind, count = reader.fields("I4xII", 4)
    processor = _PROCESSORS.get(machine, f"machine {machine:#x}")
    binary = Binary("macOS", processor, kind in (_DYLIB, _BUNDLE))
    offset = 32 if data.startswith(_WIDE) else 28
    for _ in range(count):
        command, size = reader.fields("II", offset)
        if size < 8:
            raise DamagedFileError("is damaged: one of its load commands is blank")
        binary = _apply(binary, reader, command, offset)
        offset += size
    return binary


def _apply(binary: Binary, reader: Reader, command: int, offset: int) -> Binary:
    def text() -> str:
        return reader.text(offset + reader.fields("8xI", offset)[0])

    if command in _NEEDS:
        return replace(binary, needs=(*binary.needs, text()))
    if command == _RPATH:
        return replace(binary, search_path=(*binary.search_path, text()))
    if command == _ID:
        return replace(binary, name=text())
    if command in (_VERSION_MIN, _BUILD_VERSION):
        minor, major = reader.fields("9xBH" if command == _VERSION_MIN else "13xBH", offset)
        return replace(binary, oldest_macos=(major, minor))
    if command == _SEGMENT:
        reader.require(sum(reader.fields("40xQQ", offset)))
    return binary
