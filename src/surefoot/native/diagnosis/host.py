"""The process that a library has to fit."""

import os
import platform
import sys
import sysconfig
from dataclasses import dataclass
from typing import Literal

from surefoot.native.diagnosis.binary import System
from surefoot.util.interrupts import suppress

_PROCESSORS = {"x86_64": "x86-64", "amd64": "x86-64", "aarch64": "arm64", "ppc64le": "ppc64"}


@dataclass(frozen=True)
class Host:
    system: System
    processor: str
    libc: Literal["glibc", "musl"] | None = None
    glibc: str = ""  # Such as "2.36".
    macos: tuple[int, ...] = ()


def this_host() -> Host:
    if sys.platform == "win32":
        # Python's own build, since `platform.machine` is the machine's even under emulation.
        return Host("Windows", _processor(sysconfig.get_platform().removeprefix("win-")))
    processor = _processor(platform.machine())
    if sys.platform == "darwin":
        release = tuple(int(part) for part in platform.mac_ver()[0].split(".") if part.isdigit())
        # Every later release calls itself 10.16 to a Python that was built for an earlier one.
        return Host("macOS", processor, macos=() if release == (10, 16) else release)
    with suppress(ValueError, OSError):
        if release_name := os.confstr("CS_GNU_LIBC_VERSION"):
            return Host("Linux", processor, "glibc", release_name.removeprefix("glibc "))
    is_musl = any("ld-musl" in path for path in mapped_files())
    return Host("Linux", processor, "musl" if is_musl else None)


def mapped_files() -> list[str]:
    """On Linux, these include every library that is loaded."""
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        fields = (line.rstrip(b"\n").split(maxsplit=5) for line in maps)
        return list(dict.fromkeys(os.fsdecode(row[5]) for row in fields if len(row) == 6))
    return []


def _processor(machine: str) -> str:
    if sys.maxsize > 2**32:
        return _PROCESSORS.get(machine, machine)
    return "32-bit ARM" if machine.startswith(("arm", "aarch")) else "32-bit x86"
