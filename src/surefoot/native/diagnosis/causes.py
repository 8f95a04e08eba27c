"""The loader's errors: each names a cause and its cure."""

import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from surefoot.errors import LibraryError
from surefoot.native import abi
from surefoot.native.diagnosis.binary import Binary, DamagedFileError
from surefoot.native.diagnosis.dependencies import dependency_faults
from surefoot.native.diagnosis.formats import read_binary
from surefoot.native.diagnosis.host import Host, this_host
from surefoot.native.diagnosis.search import Library
from surefoot.util.interrupts import suppress

# By Windows' error numbers: viruses, then policies and Smart App Control.
_BLOCKED = (225, 226, 577, 1260, 4551)


def missing_library(paths: Sequence[Path]) -> LibraryError:
    if _is_overridden():
        return LibraryError(
            f"SUREFOOT_LIB_PATH is set, but there is no file {paths[0]}. {replacement_advice()}"
        )
    folders = " or ".join(str(path.parent) for path in paths)
    message = f"The engine, {paths[0].name}, is not in {folders}"
    for path in paths:
        for other in path.parent.glob("*surefoot.*"):  # As when a folder is copied between systems.
            with suppress(DamagedFileError):
                host = this_host()
                if misfit := _misfit(read_binary(other, host.processor), host):
                    return LibraryError(f"{message}. There is {other.name}, but {misfit}")
    return LibraryError(
        f"{message}: install Surefoot with pip, which builds it. If it is installed, check that a "
        "source checkout does not hide it, and that no antivirus program has removed the file"
    )


def unloadable_library(path: Path, error: OSError | UnicodeDecodeError) -> LibraryError:
    # ctypes takes the system's message for UTF-8, although it quotes a path.
    said = os.fsdecode(error.object) if isinstance(error, UnicodeDecodeError) else str(error)
    if getattr(error, "winerror", None) in _BLOCKED:
        cure = "Allow it in your antivirus program, or in this computer's application policy"
        return _cannot_load(path, f"Windows blocks it ({said}). {cure}")
    return _cannot_load(path, static_fault(path, this_host(), said) or _refusal(path, said))


def wrong_library(path: Path, library: ctypes.CDLL) -> LibraryError:
    """For one that loads, but lacks the version or a function that this package needs."""
    if _exports(library, "llama_backend_init"):
        cause = "it is llama.cpp's library, and Surefoot has an engine of its own"
    elif not _exports(library, "sf_abi_version"):
        cause = "it is not Surefoot's engine, since it lacks sf_abi_version"
    elif (version := library.sf_abi_version()) != abi.ABI_VERSION:
        cause = f"it has ABI version {version}, but this package needs {abi.ABI_VERSION}"
    else:
        lacking = next(name for name in abi.PROTOTYPES if not _exports(library, name))
        cause = f"it is from another version of Surefoot, since it lacks {lacking}"
    return _cannot_load(path, f"{cause}. {replacement_advice()}")


def static_fault(path: Path, host: Host | None = None, said: str | None = None) -> str | None:
    """What the file and its dependencies show without loading. `said` is the system's error."""
    host = host or this_host()
    try:
        binary = read_binary(path, host.processor)
    except DamagedFileError as error:
        is_locked = isinstance(error.__cause__, PermissionError)
        return (
            f"it {error}. {'Make it readable to this user' if is_locked else replacement_advice()}"
        )
    if misfit := _misfit(binary, host):
        return misfit
    if not binary.is_library:
        return f"it is a program or an object file, not a shared library. {replacement_advice()}"
    faults = dependency_faults(Library(path, binary), host)
    # The search here only imitates the system's, which names what it failed on, except on Windows.
    names = map(os.path.basename, faults)
    if said and host.system != "Windows" and not any(name in said for name in names):
        return None
    return ". Also, ".join(faults.values()) or None


def file_fault(path: Path) -> str | None:
    """As `static_fault`, for a library that is not Surefoot's to cure."""
    if os.path.islink(path) and not os.path.exists(path):
        return f"it is a link to {os.path.realpath(path)}, which is gone"
    host = this_host()
    try:
        binary = read_binary(path, host.processor)
    except DamagedFileError as error:
        return f"it {error}"
    if (binary.system, binary.processor) != (host.system, host.processor):
        return f"it is built for {binary.processor} {binary.system}"
    return next(iter(dependency_faults(Library(path, binary), host).values()), None)


def replacement_advice() -> str:
    if _is_overridden():
        return "Unset SUREFOOT_LIB_PATH, or point it at a build of this version of Surefoot"
    return "Reinstall Surefoot, with pip's --force-reinstall and --no-cache-dir"


def _misfit(binary: Binary, host: Host) -> str | None:
    if (binary.system, binary.processor) != (host.system, host.processor):
        cure = "Install Surefoot with this Python's own pip, which picks the right build"
        if binary.system == host.system and host.processor.startswith("32-bit"):
            cure = "Install a 64-bit Python, and Surefoot with its pip"
        elif (host.system, host.processor, binary.processor) == ("macOS", "x86-64", "arm64"):
            cure = "On Apple silicon, install an arm64 Python, which does not run under Rosetta"
        elif _is_overridden():
            cure = "Unset SUREFOOT_LIB_PATH, or point it at a build for this Python"
        return (
            f"it is built for {binary.processor} {binary.system}, but this Python is for "
            f"{host.processor} {host.system}. {cure}"
        )
    if (libc := _libc_of(binary)) and host.libc and libc != host.libc:
        return (
            f"it is built for the C library {libc}, but this Python uses {host.libc}. Install "
            f"Surefoot from its source, or use a system with {libc}, such as "
            f"{'Debian' if libc == 'glibc' else 'Alpine'}"
        )
    if binary.oldest_macos and host.macos and binary.oldest_macos > (*host.macos, 0):
        needed, found = (".".join(map(str, each)) for each in (binary.oldest_macos, host.macos))
        return (
            f"macOS is too old: it needs {needed}, and this is {found}. Update macOS, or install "
            "Surefoot from its source"
        )
    return None


def _libc_of(binary: Binary) -> str | None:
    if "libc.so.6" in binary.needs:
        return "glibc"
    is_musl = any(name == "libc.so" or name.startswith("libc.musl") for name in binary.needs)
    return "musl" if is_musl else None


def _refusal(path: Path, said: str) -> str:
    if sys.platform == "linux" and os.statvfs(path).f_flag & os.ST_NOEXEC:
        return (
            "its file system is mounted noexec. Install Surefoot on another, or copy the file to "
            "one and name the copy in SUREFOOT_LIB_PATH"
        )
    return f"the system refuses it ({said.removeprefix(f'{path}: ')}). {replacement_advice()}"


def _exports(library: ctypes.CDLL, name: str) -> bool:
    with suppress(UnicodeDecodeError):
        return hasattr(library, name)
    return False


def _cannot_load(path: Path, cause: str) -> LibraryError:
    return LibraryError(f"Cannot load the engine {path}: {cause}")


def _is_overridden() -> bool:
    return bool(os.environ.get("SUREFOOT_LIB_PATH"))
