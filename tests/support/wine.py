"""Runs Windows programs, CPython among them, under Wine. Tests take it as the `wine` fixture.

`scripts/test --full windows` installs what it needs, and so does this alone:

    bash -c 'source scripts/tools.sh && install_windows_python'
"""

import fcntl
import functools
import os
import re
import shutil
import subprocess
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PYTHON = ROOT / "build" / "tools" / "windows-python" / "python.exe"
COMPILER = "x86_64-w64-mingw32-g++-posix"

# NumPy needs functions that Wine's own ucrtbase lacks. The rest would install a browser, .NET and
# desktop menus.
_OVERRIDES = "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe="
# The last can be more than Windows's sockets take.
_HOST_VARIABLE = re.compile(
    "PYTHON|SUREFOOT_|CUDA|VIRTUAL_ENV|PIP_|XDG_|TERM$|DISPLAY|WAYLAND|HF_HUB_ETAG_TIMEOUT"
)


def windows_path(path: Path) -> str:
    """Drive Z is the host's root."""
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


@dataclass
class Wine:
    """Wherever a method takes arguments or variables, a `Path` is given in its Windows form."""

    prefix: Path

    @property
    def system32(self) -> Path:
        return self.prefix / "drive_c" / "windows" / "system32"

    def run(self, *command, env=None, cwd=None, input=b"", timeout=900):
        """Output is read as UTF-8. Wine puts the variable WINEPATH in front of PATH."""
        done = subprocess.run(
            self.command(*command),
            env=self.environment(env),
            cwd=cwd or self.prefix,
            input=input,
            capture_output=True,
            timeout=timeout,
        )
        done.stdout, done.stderr = (
            output.decode(errors="replace").replace("\r\n", "\n")
            for output in (done.stdout, done.stderr)
        )
        return done

    def python(self, source: str, *arguments, **options):
        """Runs a snippet. To import Surefoot, it needs PYTHONPATH in `env`."""
        setup = "import sys; sys.stdout.reconfigure(encoding='utf-8')\n"
        return self.run(PYTHON, "-c", setup + textwrap.dedent(source), *arguments, **options)

    def command(self, *words) -> list[str]:
        return ["wine", *map(_to_text, words)]

    def environment(self, variables=None) -> dict[str, str]:
        return {
            **{name: text for name, text in os.environ.items() if not _HOST_VARIABLE.match(name)},
            "LC_ALL": "C.UTF-8",  # The encoding of the host's file names.
            "WINEPREFIX": str(self.prefix),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": _OVERRIDES,
            "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine 8 reports links made, and makes none.
            **{name: _to_text(value) for name, value in (variables or {}).items()},
        }


@contextmanager
def started(prefix: Path) -> Iterator[Wine]:
    """A new Windows machine in the folder `prefix`. Skips the test where there can be none."""
    if not (shutil.which("wine") and shutil.which(COMPILER) and PYTHON.is_file()):
        pytest.skip("Wine, MinGW or Python for Windows is missing: scripts/test --full windows")
    wine = Wine(prefix)
    # Wine's services would inherit the pipes of the first program, and hold them open.
    quietly = functools.partial(
        subprocess.run,
        env=wine.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=900,
    )
    quietly(["wineserver", "--persistent=3600"], check=True)
    try:
        quietly(["wine", "wineboot", "--init"], check=True)
        quietly(["wine", "winecfg", "-v", "win10"], check=True)
        yield wine
    finally:
        quietly(["wineserver", "--kill"])
        quietly(["wineserver", "--wait"])
        shutil.rmtree(prefix, ignore_errors=True)  # It is about a gigabyte.


def compile_dll(source: str, path: Path, *flags) -> Path:
    """From C++, with the runtimes linked in. Unless some are marked, all symbols are exported."""
    command = [COMPILER, "-shared", "-static", "-o", path, "-xc++", "-", "-xnone", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


@functools.cache
def engine_build() -> Path:
    """The folder of surefoot.dll and tests/engine_tests.exe, built from this checkout."""
    engine, folder = ROOT / "vendor" / "engine", ROOT / "build" / "mingw"
    options = ["-DSUREFOOT_TESTS=ON", "-DSUREFOOT_WERROR=ON", "-DSUREFOOT_CUDA=OFF"]
    options.append(f"--toolchain={engine}/cmake/toolchains/mingw.cmake")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(["cmake", "-S", engine, "-B", folder, "-GNinja", *options], check=True)
        subprocess.run(["cmake", "--build", folder, f"-j{os.cpu_count()}"], check=True)
    return folder


def _to_text(value) -> str:
    return windows_path(value) if isinstance(value, Path) else str(value)
