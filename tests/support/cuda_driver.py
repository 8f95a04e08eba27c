"""Asks the CUDA driver directly, real or stand-in, for what the engine's word is not enough on."""

import ctypes
import os
from contextlib import contextmanager


class Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL(os.environ.get("SUREFOOT_CUDA_DRIVER") or "libcuda.so.1")
        self._call("cuInit", 0)

    def device_count(self) -> int:
        self._call("cuDeviceGetCount", ctypes.byref(count := ctypes.c_int()))
        return count.value

    @contextmanager
    def free_memory_gauge(self):
        """Gives a function that measures. The context is held, as another library would hold it, so
        that a leak cannot vanish with it."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()

        def measure() -> int:
            self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
            return free.value

        with self._context():
            yield measure

    @contextmanager
    def holding(self, size: int):
        """Takes that many bytes of the first GPU's memory."""
        with self._context():
            address = ctypes.c_uint64()
            self._call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
            try:
                yield
            finally:
                self._call("cuMemFree_v2", address)

    @contextmanager
    def keeping_context(self):
        """Without making it current, which would hide the engine's failure to."""
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context := ctypes.c_void_p()), 0)
        try:
            yield context
        finally:
            self._call("cuDevicePrimaryCtxRelease_v2", 0)

    @contextmanager
    def _context(self):
        with self.keeping_context() as context:
            self._call("cuCtxPushCurrent_v2", context)
            try:
                yield
            finally:
                self._call("cuCtxPopCurrent_v2", ctypes.byref(context))

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {code}")
