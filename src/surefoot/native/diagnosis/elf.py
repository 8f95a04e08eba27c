"""Reads an ELF file as the dynamic linker does: by its segments, since sections may be stripped."""

from collections.abc import Iterator

from surefoot.native.diagnosis.binary import Binary, DamagedFileError, Reader, file_offset

MAGIC = b"\x7fELF"

_PROCESSORS = {
    (3, 32): "32-bit x86",
    (62, 64): "x86-64",
    (40, 32): "32-bit ARM",
    (183, 64): "arm64",
    (21, 64): "ppc64",
    (22, 64): "s390x",
    (243, 64): "riscv64",
}
_SHARED_OBJECT = 3
_LOAD, _DYNAMIC = 1, 2
_NEEDED, _STRTAB, _SONAME, _RPATH, _RUNPATH = 1, 5, 14, 15, 29
_FLAGS_1, _VERDEF, _VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_IS_PROGRAM = 0x08000000
_BASE_VERSION, _WEAK_VERSION = 1, 2


def read(data: bytes) -> Binary:
    size_class, encoding = Reader(data).fields("BB", 4)
    bits = 64 if size_class == 2 else 32
    reader = Reader(data, ">" if encoding == 2 else "<")
    kind, machine, table, entry_size, count = reader.fields(
        "HH12xQ14xHH6x" if bits == 64 else "HH8xI10xHH6x", 16
    )
    processor = _PROCESSORS.get((machine, bits), f"{bits}-bit machine {machine}")
    layout = "I4xQQ8xQ16x" if bits == 64 else "III4xI12x"
    segments = [reader.fields(layout, table + index * entry_size) for index in range(count)]
    reader.require(max((offset + size for _, offset, _, size in segments), default=0))

    dynamic = next(((at, size) for use, at, _, size in segments if use == _DYNAMIC), None)
    if dynamic is None:
        return Binary("Linux", processor, is_library=False)
    entries = list(_dynamic_entries(reader, *dynamic, bits))
    tags = dict(entries)
    if _STRTAB not in tags:
        raise DamagedFileError("is damaged: its dynamic section is blank")
    loaded = [(address, at, size) for use, at, address, size in segments if use == _LOAD]
    names = file_offset(tags[_STRTAB], loaded)
    search_path = tags.get(_RUNPATH, tags.get(_RPATH))
    needs_at, definitions_at = (
        file_offset(tags[tag], loaded) if tag in tags else None for tag in (_VERNEED, _VERDEF)
    )
    return Binary(
        "Linux",
        processor,
        is_library=kind == _SHARED_OBJECT and not tags.get(_FLAGS_1, 0) & _IS_PROGRAM,
        needs=tuple(reader.text(names + value) for tag, value in entries if tag == _NEEDED),
        name=reader.text(names + tags[_SONAME]) if _SONAME in tags else None,
        search_path=(
            () if search_path is None else tuple(reader.text(names + search_path).split(":"))
        ),
        has_runpath=_RUNPATH in tags,
        needed_versions=_needed_versions(reader, needs_at, names),
        versions=tuple(
            reader.text(names + reader.fields("I", at + first)[0])
            for at, (flags, first) in _chain(reader, "2xH8xI", definitions_at)
            if not flags & _BASE_VERSION
        ),
    )


def _dynamic_entries(reader: Reader, start: int, size: int, bits: int) -> Iterator[tuple[int, int]]:
    for offset in range(start, start + size, bits // 4):
        tag, value = reader.fields("QQ" if bits == 64 else "II", offset)
        if tag == 0:
            return
        yield tag, value


def _needed_versions(reader: Reader, start: int | None, names: int) -> dict[str, tuple[str, ...]]:
    return {
        reader.text(names + library): tuple(
            reader.text(names + name)
            for _, (flags, name) in _chain(reader, "4xH2xI", at + first)
            if not flags & _WEAK_VERSION
        )
        for at, (library, first) in _chain(reader, "4xII", start)
    }


def _chain(reader: Reader, layout: str, offset: int | None) -> Iterator[tuple[int, list[int]]]:
    """Records that each end in the distance to the next, with their offsets."""
    while offset is not None:
        *fields, step = reader.fields(layout + "I", offset)
        yield offset, fields
        offset = offset + step if step else None
