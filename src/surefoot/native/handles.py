"""Ownership of the engine's objects, and values passed to it."""

import numbers
import weakref
from collections.abc import Callable
from ctypes import Array, c_float, c_void_p

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import InvalidArgumentError, StateError
from surefoot.util.interrupts import suppress

Floats = NDArray[np.float32]

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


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


def checked_float(name: str, value: object) -> float:
    """For a `float` parameter, which would turn a larger number into infinity."""
    with suppress(OverflowError):
        if isinstance(value, numbers.Real) and abs(float(value)) <= _LARGEST_FLOAT:
            return float(value)
    raise InvalidArgumentError(f"{name} must be a finite number, not {value!r}")


def checked_int(name: str, value: object) -> int:
    """A float with a whole value will do, since sliders and JSON give those."""
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and float(value).is_integer():
        return int(float(value))
    raise InvalidArgumentError(f"{name} must be a whole number, not {value!r}")
