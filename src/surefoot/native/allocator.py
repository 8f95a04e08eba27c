"""How much freed memory glibc keeps. It holds for a whole process, so the library leaves it alone.

By default, each large block that is freed raises the size below which blocks are kept for reuse, up
to 32 MiB, and each thread keeps its own. After a few large requests that is hundreds of megabytes.
"""

import ctypes
import sys

# From <malloc.h>.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_blocks_below(size: int) -> None:
    """In one heap for all threads. A larger block costs page faults each time that it is made."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, size)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * size)  # As glibc itself has it.
        libc.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """Also what lies between blocks that are still in use."""
    if libc := _glibc():
        libc.malloc_trim(ctypes.c_size_t(0))


def _glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    return libc if hasattr(libc, "gnu_get_libc_version") else None
