"""Reads a Windows DLL."""

import itertools

from surefoot.native.diagnosis.binary import Binary, DamagedFileError, Reader, file_offset

MAGIC = b"MZ"

_PROCESSORS = {0x14C: "32-bit x86", 0x8664: "x86-64", 0x1C4: "32-bit ARM", 0xAA64: "arm64"}
_IS_DLL = 0x2000
_WIDE_HEADER = 0x20B


def read(data: bytes) -> Binary:
    reader = Reader(data)
    [start] = reader.fields("I", 60)
    signature, machine, section_count, header_size, flags = reader.fields("4sHH12xHH", start)
    if signature != b"PE\0\0":
        raise DamagedFileError("is damaged: it has no PE header")
    header = start + 24
    sections = []
    for index in range(section_count):
        address, size, offset = reader.fields("12xIII16x", header + header_size + 40 * index)
        sections.append((address, offset, size))
    reader.require(max((offset + size for _, offset, size in sections), default=0))

    # The second of the data directories. Delayed imports are left out: loading needs none.
    is_wide = reader.fields("H", header)[0] == _WIDE_HEADER
    [imports] = reader.fields("I", header + (120 if is_wide else 104))
    needs = []
    for offset in itertools.count(file_offset(imports, sections), 20) if imports else ():
        [name] = reader.fields("12xI", offset)
        if name == 0:
            break
        needs.append(reader.text(file_offset(name, sections)))
    processor = _PROCESSORS.get(machine, f"machine {machine:#x}")
    return Binary("Windows", processor, bool(flags & _IS_DLL), tuple(needs))
