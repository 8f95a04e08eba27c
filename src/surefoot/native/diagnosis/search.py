"""Where each system looks for a library's dependencies."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from surefoot.native.diagnosis.binary import Binary, DamagedFileError, Reader
from surefoot.native.diagnosis.formats import read_binary
from surefoot.native.diagnosis.host import Host, mapped_files, this_host
from surefoot.native.windows import load_dll
from surefoot.util.interrupts import suppress

_LINKER_CACHE = Path("/etc/ld.so.cache")


@dataclass(frozen=True)
class Library:
    path: Path
    binary: Binary


@dataclass(frozen=True)
class Search:
    places: Sequence[str] = ()  # As a message names them.
    candidates: Sequence[Path] = ()  # In the system's order. They may not exist.
    is_built_in: bool = False  # The system supplies it, with all that it needs.
    is_loaded: bool = False  # The process has it already, and so would use no other copy.


def search_for(name: str, chain: Sequence[Library], host: Host) -> Search:
    """`chain` runs from the engine to the library that needs `name`."""
    if host.system == "Windows":
        return _on_windows(name, chain[0])
    if host.system == "macOS":
        return _on_macos(name, chain)
    return _on_linux(name, chain, host)


def system_candidates(name: str) -> list[Path]:
    """Where Windows or Linux would have a library that belongs to no package."""
    host = this_host()
    if host.system == "Windows":
        return [Path(_system32(), name)]
    first, last = _in_folders(name, _variable_folders()), _in_folders(name, _system_folders(host))
    return [*first.candidates, *_in_linker_cache(name), *last.candidates]


def library_path_at_start() -> str:
    """The dynamic linker reads LD_LIBRARY_PATH once, and never sees `os.environ`."""
    with suppress(OSError):
        found = re.search(
            rb"(?:^|\0)LD_LIBRARY_PATH=([^\0]*)", Path("/proc/self/environ").read_bytes()
        )
        return os.fsdecode(found[1]) if found else ""
    return os.environ.get("LD_LIBRARY_PATH", "")


def _variable_folders() -> list[str]:
    return [folder for folder in re.split("[:;]", library_path_at_start()) if folder]


def _in_folders(name: str, folders: Sequence[str]) -> Search:
    unique = list(dict.fromkeys(os.path.normpath(folder) for folder in folders))
    return Search(unique, [Path(folder, name) for folder in unique])


def _on_linux(name: str, chain: Sequence[Library], host: Host) -> Search:
    if "/" in name:
        return Search([os.path.dirname(name)], [Path(name)])
    if host.libc == "musl" and re.match(r"lib(c|m|dl|rt|pthread)\.", name):
        return Search(is_built_in=True)
    if loaded := _loaded_copy(name, host):
        return Search(candidates=[loaded], is_loaded=True)

    variable = _variable_folders()
    if chain[-1].binary.has_runpath:
        folders = [*variable, *_own_folders(chain[-1])]
    else:
        owners = [*reversed(chain), *_python(host)]
        inherited = [_own_folders(owner) for owner in owners if not owner.binary.has_runpath]
        folders = [*(folder for each in inherited for folder in each), *variable]
    first, last = _in_folders(name, folders), _in_folders(name, _system_folders(host))
    cache = [str(_LINKER_CACHE)] if host.libc == "glibc" else []
    return Search(
        [*first.places, *cache, *last.places],
        [*first.candidates, *(_in_linker_cache(name) if cache else ()), *last.candidates],
    )


def _loaded_copy(name: str, host: Host) -> Path | None:
    for path in map(Path, mapped_files()):
        if path.name.startswith(name.partition(".")[0]):
            with suppress(DamagedFileError):
                if read_binary(path, host.processor).name == name:
                    return path
    return None


def _python(host: Host) -> list[Library]:
    """Its RPATH counts for every library. That is how conda's come before the system's."""
    path = Path(os.path.realpath(sys.executable))
    with suppress(DamagedFileError):
        return [Library(path, read_binary(path, host.processor))]
    return []


def _own_folders(library: Library) -> list[str]:
    origin = re.compile(r"\$ORIGIN|\$\{ORIGIN\}|@loader_path")
    return [
        origin.sub(lambda _: str(library.path.parent), folder)
        for folder in library.binary.search_path
        if folder
    ]


def _system_folders(host: Host) -> list[str]:
    if host.libc == "musl":
        return ["/lib", "/usr/local/lib", "/usr/lib"]
    triplet = sysconfig.get_config_var("MULTIARCH") or ""
    folders = [f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"]
    return [folder for folder in folders if os.path.isdir(folder)]


def _in_linker_cache(name: str) -> Iterator[Path]:
    with suppress(OSError, ValueError, DamagedFileError):
        data = _LINKER_CACHE.read_bytes()
        # An older table may come first. Offsets count from this one's start.
        reader = Reader(data[data.index(b"glibc-ld.so.cache1.1") :], "=")
        for index in range(reader.fields("I", 20)[0]):
            key, path = reader.fields("4xII", 48 + 24 * index)
            if reader.text(key) == name:
                yield Path(reader.text(path))


def _on_macos(name: str, chain: Sequence[Library]) -> Search:
    if name.startswith(("/usr/lib/", "/System/")):  # In the shared cache, and not on the disk.
        return Search(is_built_in=True)
    prefix, _, rest = name.partition("/")
    if prefix == "@rpath":
        folders = [folder for owner in reversed(chain) for folder in _own_folders(owner)]
        return _in_folders(rest, folders)
    if prefix == "@loader_path":
        return _in_folders(rest, [str(chain[-1].path.parent)])
    if prefix == "@executable_path":
        return _in_folders(rest, [os.path.dirname(os.path.realpath(sys.executable))])
    return _in_folders(os.path.basename(name), [os.path.dirname(name)])


def _on_windows(name: str, engine: Library) -> Search:
    system = _system32()
    if name.lower().startswith(("api-ms-", "ext-ms-")):  # Aliases for parts of the system.
        return Search(is_built_in=True)
    # A virtual environment's python.exe only starts the real one.
    python = os.path.dirname(getattr(sys, "_base_executable", sys.executable))
    own = _in_folders(name, [str(engine.path.parent), python])
    if not any(map(os.path.isfile, own.candidates)) and _windows_loads(name):
        return Search(is_built_in=True)
    places = [*own.places, "the os.add_dll_directory folders", system]
    return Search(places, [*own.candidates, Path(system, name)])


def _system32() -> str:
    return os.path.join(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32")


def _windows_loads(name: str) -> bool:
    """Only Windows knows which folders have been added, and what it has loaded already."""
    with suppress(OSError):
        load_dll(name)
        return True
    return False
