"""The kinds of value that flags take. Nonsense is refused before any download starts."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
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
    lambda name: re.fullmatch(r"auto|cpu|cuda(:\d+)?", name) is not None,
    "auto, cpu, cuda or cuda:N",
)

_OVERRIDE_TYPES: dict[str, Callable[[str], bool | int | float | str]] = {
    "int": int,
    "float": float,
    "bool": lambda text: bool(["false", "true"].index(text.lower())),
    "str": str,
}


def override(text: str) -> tuple[str, bool | int | float | str]:
    if match := re.fullmatch(rf"([^=]+)=({'|'.join(_OVERRIDE_TYPES)}):(.*)", text, re.DOTALL):
        with suppress(ValueError):
            return match[1], _OVERRIDE_TYPES[match[2]](match[3])
    raise ArgumentTypeError(
        f"expected KEY=TYPE:VALUE, such as tokenizer.ggml.add_bos_token=bool:false, not {text!r}"
    )


def stop_string(text: str) -> str:
    """Reads `\\n`, `\\t` and `\\\\`, since a newline is hard to type in a shell."""
    if not text:
        raise ArgumentTypeError("expected some text")
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], "\\"), text)
