"""C's own types, for callers of the low-level functions that stand in for llama.cpp's."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from surefoot.errors import InvalidArgumentError
from surefoot.native.handles import Floats

Int8, Int32 = ctypes.c_int8, ctypes.c_int32
VoidPointer = ctypes.c_void_p
FloatPointer: TypeAlias = "ctypes._Pointer[ctypes.c_float]"
LogCallback = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)

_pointer, _flag = ctypes.c_void_p, ctypes.c_bool
_Tokenize = ctypes.CFUNCTYPE(Int32, _pointer, _pointer, Int32, _pointer, Int32, _flag, _flag)


def integer(value: Any) -> int:
    """Callers of a C function may wrap a number in a ctypes type."""
    return operator.index(getattr(value, "value", value))


def float_pointer(values: Floats) -> FloatPointer:
    return values.ctypes.data_as(ctypes.POINTER(ctypes.c_float))


def int32_bytes(values: Sequence[int]) -> bytes:
    return bytes((Int32 * len(values))(*values))


def write_items(data: bytes, count: int, destination: Any, room: int) -> int:
    """Gives `count`, the number of items in `data`, or minus that if there is no room for them."""
    if count > integer(room):
        return -count
    is_short = isinstance(destination, ctypes.Array) and ctypes.sizeof(destination) < len(data)
    if data and (is_short or not destination or isinstance(destination, bytes | str)):
        raise InvalidArgumentError(f"The buffer must be a ctypes array of {count} items or more")
    ctypes.memmove(destination, data, len(data))
    return count


def tokenize_callback(tokenize: Callable[..., int]) -> object:
    """A C function with `llama_tokenize`'s prototype, which passes its text on as bytes."""

    def call(vocab: int, text: int, length: int, *rest: Any) -> int:
        return tokenize(vocab, ctypes.string_at(text, length), length, *rest)

    return _Tokenize(call)
