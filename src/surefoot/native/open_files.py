"""A file that is held open for reading, alike on every system."""

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import threading
    from ctypes import wintypes

    _GENERIC_READ = 0x80000000
    _SHARE_EVERYTHING = 0x7
    _OPEN_EXISTING = 3
    _FILE_BASIC_INFO = 0
    _TICKS_BEFORE_1970 = 116_444_736 * 10**9  # Of 100 ns, from 1601.

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = wintypes.HANDLE
    _seeking = threading.RLock()

    def open_shared(path: Path) -> int:
        """Python's own `open` would stop others from renaming or deleting the file."""
        handle = _kernel.CreateFileW(
            str(path), wintypes.DWORD(_GENERIC_READ), _SHARE_EVERYTHING, None, _OPEN_EXISTING, 0,
            None,
        )  # fmt: skip
        if handle == wintypes.HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def read_at(descriptor: int, size: int, offset: int) -> bytes:
        with _seeking:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)

    def change_time(descriptor: int) -> int:
        """Here `st_ctime` is the time of creation."""
        handle, info = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), (ctypes.c_int64 * 5)()
        if not _kernel.GetFileInformationByHandleEx(
            handle, _FILE_BASIC_INFO, info, ctypes.sizeof(info)
        ):
            return os.fstat(descriptor).st_mtime_ns  # The file system does not keep it.
        return int(info[3] - _TICKS_BEFORE_1970) * 100

else:

    def open_shared(path: Path) -> int:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def read_at(descriptor: int, size: int, offset: int) -> bytes:
        return os.pread(descriptor, size, offset)

    def change_time(descriptor: int) -> int:
        """In nanoseconds. Any change to the file moves it, and no program can set it back."""
        return os.fstat(descriptor).st_ctime_ns
