"""Finds and loads the engine, and turns its statuses into exceptions."""

import ctypes
import functools
import os
import sys
from pathlib import Path

from surefoot import errors
from surefoot.native import abi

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
    """`SUREFOOT_LIB_PATH` (a file or its folder) if set, else the copy in this package."""
    if override := os.environ.get("SUREFOOT_LIB_PATH"):
        path = Path(override).expanduser().absolute()
        path = path / _FILE_NAME if path.is_dir() else path
        if not path.is_file():
            raise errors.LibraryError(f"SUREFOOT_LIB_PATH is set, but there is no file {path}")
        return path
    # An editable install keeps the package's sources and its built files in different folders.
    for folder in sys.modules["surefoot.native"].__path__:
        if (path := Path(folder, _FILE_NAME)).is_file():
            return path
    raise errors.LibraryError(
        f"The engine, {_FILE_NAME}, is not in {Path(__file__).parent}: "
        "install Surefoot with pip, which builds it"
    )


@functools.cache
def engine() -> ctypes.CDLL:
    """The library, loaded on first use. Its functions raise where they would return a failure."""
    path = find_library()
    try:
        return _load(path)
    except (OSError, AttributeError) as error:
        raise errors.LibraryError(f"Cannot load the engine {path}: {error}") from error


def _load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    if (version := library.sf_abi_version()) != abi.ABI_VERSION:
        raise errors.LibraryError(
            f"The engine {path} has ABI version {version}, but this package needs "
            f"{abi.ABI_VERSION}: reinstall Surefoot"
        )
    for name, (result, *parameters) in abi.PROTOTYPES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = parameters
        if result is abi.StatusCode:
            function.errcheck = _check_status
    return library


def _check_status(status: abi.StatusCode, *_: object) -> None:
    if status.value != abi.Status.OK:
        raise _EXCEPTIONS[status.value](engine().sf_last_error().decode(errors="replace"))
