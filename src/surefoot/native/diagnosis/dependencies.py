"""Follows a library's dependencies, and theirs, to those that are missing, damaged or too old."""

import os
import re
from collections.abc import Iterator, Sequence

from surefoot.native.diagnosis.binary import DamagedFileError
from surefoot.native.diagnosis.formats import read_binary
from surefoot.native.diagnosis.host import Host
from surefoot.native.diagnosis.search import Library, Search, library_path_at_start, search_for

_BUILD_HERE = "install Surefoot from its source, which builds it for this system"
_CURES = {
    r"libstdc\+\+\.so": "Install the C++ runtime (the package libstdc++6 or libstdc++)",
    r"libgcc_s\.so": "Install GCC's runtime (the package libgcc-s1 or libgcc)",
    r"(vcruntime|msvcp)\d": "Install Microsoft's Visual C++ Redistributable",
    r"lib(stdc\+\+-6|gcc_s_\w+-1|winpthread-1)\.dll": (
        "Copy it from MinGW to the engine's folder, or link the engine with -static"
    ),
}


def dependency_faults(engine: Library, host: Host) -> dict[str, str]:
    """Each cause and cure, under a word that the system's own error would have for it."""
    faults: dict[str, str] = {}
    found: dict[str, tuple[Library, Search]] = {}
    chains = [[engine]]
    # Breadth first, like the system's loaders, which take a name's first copy for all who need it.
    for chain in chains:
        for name in chain[-1].binary.needs:
            search = search_for(name, chain, host)
            if name not in found and name not in faults and not search.is_built_in:
                outcome = _first_copy(name, search, chain, host)
                if isinstance(outcome, str):
                    faults[name] = outcome
                    continue
                found[name] = outcome, search
                if not search.is_loaded:
                    chains.append([*chain, outcome])
            if name in found and (outdated := _too_old(name, *found[name], chain, host)):
                faults.setdefault(*outdated)
    return faults


def _first_copy(name: str, search: Search, chain: Sequence[Library], host: Host) -> Library | str:
    passed_over = ""
    for path in filter(os.path.isfile, search.candidates):
        try:
            binary = read_binary(path, host.processor)
        except DamagedFileError as error:
            return f"{_needs(chain)} {name}, but {path} {error}. Replace that file"
        if (binary.system, binary.processor) == (host.system, host.processor):
            return Library(path, binary)
        passed_over = passed_over or f" ({path} is for {binary.processor} {binary.system})"
    places = ", ".join(search.places) or "no folder, since none is named for it"
    return (
        f"{_needs(chain)} {name}, which was not found{passed_over}. It was sought in {places}. "
        f"{_cure_for_missing(name, host)}"
    )


def _needs(chain: Sequence[Library]) -> str:
    return "it needs" + "".join(f" {library.path.name}, which needs" for library in chain[1:])


def _cure_for_missing(name: str, host: Host) -> str:
    if host.system == "Windows" and (copy := next(_copies(name, "PATH"), None)):
        return (
            f"There is one in {copy}, but PATH and the working folder are never searched: copy it "
            "to the engine's folder, or pass that folder to os.add_dll_directory"
        )
    is_late = os.environ.get("LD_LIBRARY_PATH", "") != library_path_at_start()
    if (
        host.system == "Linux"
        and is_late
        and (copy := next(_copies(name, "LD_LIBRARY_PATH"), None))
    ):
        return f"There is one in {copy}, but LD_LIBRARY_PATH must be set before Python starts"
    for pattern, cure in _CURES.items():
        if re.match(pattern, name, re.IGNORECASE):
            return cure
    if host.system == "Linux":
        return "Install it, or start Python with its folder in LD_LIBRARY_PATH"
    return "Put it in one of those folders, or reinstall Surefoot"


def _copies(name: str, variable: str) -> Iterator[str]:
    folders = os.environ.get(variable, "").split(os.pathsep)
    # An empty entry is the working folder, where Windows users expect a DLL to be found too.
    for folder in [*folders, ""] if variable == "PATH" else folders:
        if os.path.isfile(os.path.join(folder, name)):
            yield os.path.abspath(folder)


def _too_old(
    name: str, found: Library, search: Search, chain: Sequence[Library], host: Host
) -> tuple[str, str] | None:
    """An entry of `dependency_faults`. All of glibc's libraries share one."""
    offered, needs = found.binary.versions, chain[-1].binary.needed_versions
    lacking = [version for version in needs.get(name, ()) if version not in offered]
    if not lacking or not offered:  # A library with no versions at all passes for any.
        return None
    needed = max(lacking, key=_numbers)
    family = needed.partition("_")[0]
    if family == "GLIBC":
        every = [each for versions in needs.values() for each in versions]
        highest = max((each for each in every if each.startswith("GLIBC_")), key=_numbers)
        if _numbers(highest) > _numbers(host.glibc):
            needed = f"glibc {highest.removeprefix('GLIBC_')}"
        return "GLIBC_", (
            f"glibc is too old: {_needs(chain)} {needed}, and this system has {host.glibc}. Use a "
            f"newer system, or {_BUILD_HERE}"
        )
    kin = [version for version in offered if version.startswith(f"{family}_")]
    newest = max(kin, key=_numbers, default="no such version")
    where = f"{found.path}, which is loaded already," if search.is_loaded else found.path
    cure = f"Update it, or {_BUILD_HERE}"
    if any((folder / "conda-meta").is_dir() for folder in list(found.path.parents)[:2]):
        is_cpp = name.startswith("libstdc++")
        command = "install -c conda-forge libstdcxx" if is_cpp else "update --all"
        cure = f"That copy is conda's: run `conda {command}`"
    return name, (
        f"{name} is too old: {_needs(chain)} {needed}, and the newest in {where} is {newest}. "
        f"{cure}"
    )


def _numbers(version: str) -> list[int]:
    """Empty for a version such as CXXABI_FLOAT128, which marks a feature and not a release."""
    release = re.fullmatch(r"(?:[^_]*_)?(\d+(?:\.\d+)*)", version)
    return [int(number) for number in release[1].split(".")] if release else []
