"""Says why a load is slow, while the driver compiles the kernels from PTX."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int32

from surefoot.native import abi
from surefoot.native.library import engine
from surefoot.native.system import build_info
from surefoot.util.interrupts import start_thread

_logger = logging.getLogger("surefoot")

# The driver keeps what it has compiled, and then loads it in less time than this.
_PATIENCE_SECONDS = 1.0


@contextmanager
def announcing_compilation(device: abi.Device) -> Iterator[None]:
    """Around a call that may open a GPU. That call blocks, so another thread has to speak."""
    (unfinished := threading.Lock()).acquire()
    try:
        if device != abi.Device.CPU and "PTX" in (build_info().cuda_architectures or ""):
            start_thread(lambda: _watch(unfinished))
        yield
    finally:
        unfinished.release()


def _watch(unfinished: threading.Lock) -> None:
    was_compiling = False
    while not unfinished.acquire(timeout=_PATIENCE_SECONDS):
        engine().sf_driver_is_compiling(is_compiling := c_int32())
        if is_compiling.value and was_compiling:
            _logger.warning(
                "The NVIDIA driver is compiling Surefoot's kernels from PTX, since this build has "
                "no machine code for the card. It keeps the result for later loads"
            )
            return
        was_compiling = bool(is_compiling.value)
