"""Finds and loads the engine, and turns its statuses into exceptions."""

import ctypes
import functools
import os
import struct
import sys
from pathlib import Path

from surefoot import errors
from surefoot.native import abi
from surefoot.native.windows import load_dll
from surefoot.util.interrupts import reraise_interrupt

_FILE_NAME = {"darwin": "libsurefoot.dylib", "win32": "surefoot.dll"}.get(
    sys.platform, "libsurefoot.so"
)

_EXCEPTIONS: dict[int, type[errors.SurefootError]] = {
    abi.Status.ERROR_ARGUMENT: errors.InvalidArgumentError,
    abi.Status.ERROR_NOT_FOUND: errors.ModelNotFoundError,
    abi.Status.ERROR_BAD_FILE: errors.ModelFileError,
    abi.Status.ERROR_UNSUPPORTED: errors.UnsupportedModelError,
    abi.Status.ERROR_OUT_OF_MEMORY: errors.OutOfMemoryError,
    abi.Status.ERROR_CONTEXT_OVERFLOW: errors.ContextOverflowError,
    abi.Status.ERROR_CACHE_FULL: errors.CacheFullError,
    abi.Status.ERROR_NUMERIC: errors.NumericError,
    abi.Status.ERROR_CANCELLED: errors.StateError,
    abi.Status.ERROR_BUSY: errors.StateError,
    abi.Status.ERROR_INTERNAL: errors.InternalError,
    abi.Status.ERROR_DEVICE: errors.DeviceError,
    abi.Status.ERROR_DEVICE_LOST: errors.DeviceLostError,
}


def find_library() -> Path:
    """`SUREFOOT_LIB_PATH` (a file or its folder) if set, else the copy in this package.

    The path is absolute, so that the system does no searching of its own.
    """
    if override := os.environ.get("SUREFOOT_LIB_PATH"):
        path = _absolute(os.path.expanduser(override))
        paths = [path / _FILE_NAME if os.path.isdir(path) else path]
    else:
        # An editable install keeps the package's sources and its built files in different folders.
        folders = sys.modules["surefoot.native"].__path__
        paths = [_absolute(folder) / _FILE_NAME for folder in folders]
    for path in paths:
        if os.path.isfile(path):
            return path
    from surefoot.native.diagnosis import causes

    raise causes.missing_library(paths)


def _absolute(name: str) -> Path:
    # Windows' safe search refuses a `..`. Elsewhere it must stay, as it may follow a link.
    return Path(os.path.abspath(name)) if sys.platform == "win32" else Path(name).absolute()


@functools.cache
def engine() -> ctypes.CDLL:
    """The library, loaded on first use. Its functions raise where they would return a failure."""
    path = find_library()
    library = _open(path)
    try:
        if library.sf_abi_version() == abi.ABI_VERSION:
            _declare_functions(library)
            return library
    except (AttributeError, UnicodeDecodeError):  # The latter is ctypes quoting an odd path.
        reraise_interrupt()
    from surefoot.native.diagnosis import causes

    raise causes.wrong_library(path, library)


def _open(path: Path) -> ctypes.CDLL:
    try:
        if sys.platform == "win32":
            return load_dll(str(path))
        _require_whole_file(path)
        return ctypes.CDLL(str(path))
    except (OSError, UnicodeDecodeError) as error:
        reraise_interrupt()
        from surefoot.native.diagnosis import causes

        raise causes.unloadable_library(path, error) from error


def _require_whole_file(path: Path) -> None:
    """`dlopen` maps an ELF file's segments unchecked, and dies of SIGBUS if one is cut off."""
    with open(path, "rb") as file:
        header, size = file.read(64), os.fstat(file.fileno()).st_size
        # It refuses any other kind of file before mapping it.
        if len(header) < 64 or not header.startswith(b"\x7fELF\2\1"):
            return
        table_at, count = struct.unpack_from("<32xQ16xH", header)
        file.seek(min(table_at, size))
        table = file.read(56 * count)
    if len(table) < 56 * count or any(
        offset + length > size for offset, length in struct.iter_unpack("<8xQ16xQ16x", table)
    ):
        raise OSError("the file is cut off")


def _declare_functions(library: ctypes.CDLL) -> None:
    for name, (result, *parameters) in abi.PROTOTYPES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = parameters
        if result is abi.StatusCode:
            function.errcheck = _check_status


def _check_status(status: abi.StatusCode, *_: object) -> None:
    if status.value:
        raise _EXCEPTIONS[status.value](engine().sf_last_error().decode(errors="replace"))
