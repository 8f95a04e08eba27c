"""Measures how fast this machine reads memory, which is the limit on generation."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from surefoot.native.system import system_info

# Far more than a desktop CPU's caches hold.
_BUFFER_BYTES = 512 * 2**20
_PASSES = 5


def read_bandwidth(threads: int) -> float:
    """The best pass, in bytes per second."""
    size = min(_BUFFER_BYTES, max(system_info().available_memory // 4, _BUFFER_BYTES // 8))
    with ThreadPoolExecutor(threads) as pool:
        # Written to, since untouched pages are all one page of zeros.
        parts = list(pool.map(lambda _: np.ones(size // threads // 4, np.int32), range(threads)))
        seconds = []
        for _ in range(_PASSES):
            started = time.perf_counter()
            list(pool.map(np.max, parts))  # NumPy's is vectorized, and releases the GIL.
            seconds.append(time.perf_counter() - started)
    return sum(part.nbytes for part in parts) / min(seconds)
