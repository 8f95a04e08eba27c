"""The kinds of value that flags take. Nonsense is refused before any download starts."""

import math
import re
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_LARGEST_COUNT = 2**30
_LARGEST_FLOAT32 = 3.4e38


def _checked(
    convert: Callable[[str], T], accepts: Callable[[T], bool], expected: str
) -> Callable[[str], T]:
    def parse(text: str) -> T:
        try:
            if accepts(value := convert(text)):
                return value
        except ValueError:
            pass
        raise ArgumentTypeError(f"expected {expected}, not {text!r}")

    return parse


def whole_number(lowest: int, highest: int = _LARGEST_COUNT) -> Callable[[str], int]:
    expected = f"a whole number from {lowest} to {highest}"
    return _checked(int, lambda value: lowest <= value <= highest, expected)


def _real(accepts: Callable[[float], bool], expected: str) -> Callable[[str], float]:
    return _checked(float, lambda x: math.fabs(x) <= _LARGEST_FLOAT32 and accepts(x), expected)


number = _real(lambda _: True, "a finite number")
non_negative = _real(lambda value: value >= 0, "a number that is 0 or more")
positive = _real(lambda value: value > 0, "a number above 0")
probability = _real(lambda value: 0 <= value <= 1, "a number from 0 to 1")
token_limit = _checked(
    int, lambda value: value == -1 or value > 0, "a whole number above 0, or -1 for no limit"
)
device = _checked(
    str,
    lambda word: re.fullmatch(r"auto|cpu|cuda(:\d+)?", word) is not None,
    "auto, cpu, cuda or cuda:N",
)
# An unset variable in a script gives an empty one, which would pass for no flag at all.
name = _checked(str, bool, "a name")


def text(word: str) -> str:
    """Python keeps the bytes that it cannot decode as surrogates, which a model would be given."""
    if found := re.search("[\udc80-\udcff]", word):
        byte, encoding = ord(found[0]) & 0xFF, sys.getfilesystemencoding().upper()
        raise ArgumentTypeError(
            f"the byte {byte:#04x} is not {encoding}: convert the text, or set LANG to its encoding"
        )
    return word


def stop_string(word: str) -> str:
    """Reads `\\n`, `\\t` and `\\\\`, since a newline is hard to type in a shell."""
    if not text(word):
        raise ArgumentTypeError("expected some text")
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], "\\"), word)
