"""What a shared library's headers say, whatever its format."""

import struct
from dataclasses import dataclass, field
from typing import Any, Literal

System = Literal["Linux", "Windows", "macOS"]


class DamagedFileError(Exception):
    """The message goes on from "it"."""


@dataclass(frozen=True)
class Binary:
    system: System
    processor: str
    is_library: bool
    needs: tuple[str, ...] = ()  # The libraries without which it will not load.
    name: str | None = None  # What others need it as.
    search_path: tuple[str, ...] = ()  # Its own folders to seek libraries in, unexpanded.
    has_runpath: bool = False  # Unlike an RPATH, ELF's RUNPATH is not passed on to dependencies.
    needed_versions: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By library.
    versions: tuple[str, ...] = ()  # The symbol versions that it defines.
    oldest_macos: tuple[int, int] | None = None


class Reader:
    """Checks every read against the file's end."""

    def __init__(self, data: bytes, byte_order: str = "<") -> None:
        self._data = data
        self._byte_order = byte_order

    def require(self, end: int) -> None:
        if end > len(self._data):
            raise DamagedFileError(
                f"is cut off: it has {len(self._data):,} bytes of at least {end:,}"
            )

    def fields(self, layout: str, offset: int) -> tuple[Any, ...]:
        self.require(offset + struct.calcsize(self._byte_order + layout))
        return struct.unpack_from(self._byte_order + layout, self._data, offset)

    def text(self, offset: int) -> str:
        self.require(offset + 1)
        return self._data[offset : offset + 4096].partition(b"\0")[0].decode(errors="replace")


def file_offset(address: int, segments: list[tuple[int, int, int]]) -> int:
    """Each segment is an address, an offset in the file, and a size there."""
    for start, offset, size in segments:
        if start <= address < start + size:
            return offset + address - start
    raise DamagedFileError("is damaged: one of its tables lies outside it")
