"""Checks that a wheel will load on any machine of its platform. Needs auditwheel or pefile."""

import argparse
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

LARGEST_BYTES = 30_000_000
LIBRARY = re.compile(r"surefoot/native/(surefoot\.dll|libsurefoot\.(so|dylib))")
# What every installation of each system has.
WINDOWS_LIBRARIES = re.compile(r"(kernel32|msvcrt|api-ms-win-core-synch-l1-2-0)\.dll", re.I)
LINUX_LIBRARIES = re.compile(r"(libc|libm|libdl|libpthread|ld-linux-[\w-]+)\.so\.\d")
MACOS_LIBRARIES = re.compile(r"/usr/lib/lib(System|c\+\+)\..*|@rpath/libsurefoot\.dylib")


def problems_of(wheel: Path, kernels: Path | None) -> Iterator[str]:
    python, abi, platform = wheel.stem.split("-")[-3:]
    if (python, abi) != ("py3", "none"):
        yield "it is not tagged py3-none"
    if wheel.stat().st_size >= LARGEST_BYTES:
        yield f"it is not under {LARGEST_BYTES / 1e6:.0f} MB"
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        names = [name for name in archive.namelist() if LIBRARY.fullmatch(name)]
        if len(names) != 1:
            yield f"it holds {len(names)} engines"
            return
        library = Path(archive.extract(names[0], folder))
        if kernels and kernels.read_bytes() not in library.read_bytes():
            yield f"its engine does not hold {kernels}"
        if platform.startswith("win"):
            yield from _windows_problems(library)
        elif platform.startswith("macosx"):
            needed = re.findall(r"^\t(\S+)", _output("otool", "-L", library), re.M)
            yield from _foreign(needed, MACOS_LIBRARIES)
        else:
            yield from _linux_problems(library)
            yield from _audit(wheel, platform)


def _windows_problems(library: Path) -> Iterator[str]:
    import pefile

    image = pefile.PE(data=library.read_bytes())
    if image.FILE_HEADER.Machine != pefile.MACHINE_TYPE["IMAGE_FILE_MACHINE_AMD64"]:
        yield "its engine is not for x86-64"
    needed = [entry.dll.decode() for entry in image.DIRECTORY_ENTRY_IMPORT]
    yield from _foreign(needed, WINDOWS_LIBRARIES)
    yield from _leaked([symbol.name.decode() for symbol in image.DIRECTORY_ENTRY_EXPORT.symbols])


def _linux_problems(library: Path) -> Iterator[str]:
    dynamic = _output("readelf", "--wide", "--dynamic", "--program-headers", library)
    yield from _foreign(re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic), LINUX_LIBRARIES)
    for folders in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic):
        yield f"its engine looks for libraries in {folders}"
    if not re.search(r"GNU_STACK.* RW ", dynamic):
        yield "its engine wants an executable stack, which glibc refuses from 2.41"
    symbols = _output("readelf", "--wide", "--dyn-syms", library)
    yield from _leaked(re.findall(r"(?:GLOBAL|WEAK|UNIQUE) +DEFAULT +\d+ (\S+)", symbols))


def _audit(wheel: Path, platform: str) -> Iterator[str]:
    command = [sys.executable, "-m", "auditwheel", "show", str(wheel)]
    shown = subprocess.run(command, capture_output=True, text=True)
    report = " ".join((shown.stdout + shown.stderr).split())
    pattern = r"manylinux_2_(\d+)_(\w+)"
    allowed = re.search(f'consistent with the following platform tag: "{pattern}"', report)
    claimed = re.search(pattern, platform)
    if not (allowed and claimed and allowed[2] == claimed[2]) or int(allowed[1]) > int(claimed[1]):
        yield f"auditwheel disagrees with its tag: {report}"


def _foreign(needed: list[str], allowed: re.Pattern[str]) -> list[str]:
    return [f"its engine needs {name}" for name in needed if not allowed.fullmatch(name)]


def _leaked(exported: list[str]) -> Iterator[str]:
    """A C++ runtime that others could bind to would clash with the process's own."""
    if "sf_abi_version" not in exported:
        yield "its engine does not export sf_abi_version"
    if others := [name for name in exported if not name.startswith("sf_")]:
        yield f"its engine exports {others[0]}, which is no part of the ABI"


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--kernels", type=Path, help="a fatbin that the engine must hold")
    arguments = parser.parse_args()
    wheel = arguments.wheel
    problems = list(problems_of(wheel, arguments.kernels))
    for problem in problems:
        print(f"{wheel.name}: {problem}", file=sys.stderr)
    if not problems:
        print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
