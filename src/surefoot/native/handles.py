"""Ownership of the engine's objects, and values passed to it."""

import weakref
from collections.abc import Callable
from ctypes import Array, c_float, c_void_p

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import StateError

Floats = NDArray[np.float32]


class Handle:
    """Frees an engine object on `close`, or when it is collected.

    It exists before the object, which the engine then writes to `pointer`. Ctrl-C during a long
    load is raised as that call returns, and would otherwise leave the object without an owner.
    """

    def __init__(self, free: Callable[[c_void_p], None]) -> None:
        self._pointer = c_void_p()
        self.close = weakref.finalize(self, free, self._pointer)
        # At exit, a daemon thread may still be inside a call.
        self.close.atexit = False

    @property
    def pointer(self) -> c_void_p:
        if not self.close.alive:
            raise StateError("The model is closed")
        return self._pointer


def float_buffer(values: Floats) -> "Array[c_float]":
    """The same memory, for a `float*` parameter. The array must be contiguous and writable."""
    return (c_float * values.size).from_buffer(values)  # type: ignore[arg-type, unused-ignore]
