"""Tells a library's format from its first bytes."""

from pathlib import Path

from surefoot.native.diagnosis import elf, macho, pe
from surefoot.native.diagnosis.binary import Binary, DamagedFileError
from surefoot.util.interrupts import reraise_interrupt


def read_binary(path: Path, processor: str) -> Binary:
    """`processor` picks a part of a file that has several."""
    try:
        with open(path, "rb") as file:
            start = file.read(4)
            if start == elf.MAGIC:
                return elf.read(start + file.read())
            if start.startswith(pe.MAGIC):
                return pe.read(start + file.read())
            if start in macho.MAGIC:
                return macho.read(start + file.read(), processor)
    except OSError as error:
        reraise_interrupt()
        raise DamagedFileError(f"cannot be read ({error.strerror})") from error
    raise DamagedFileError("is not a shared library" if start else "is empty")
