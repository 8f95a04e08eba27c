"""Checks of single arguments. Each takes the argument's name, and gives its value."""

import numbers
import os
from collections.abc import Mapping
from typing import Any

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.util.interrupts import suppress

LARGEST_INT32 = 2**31 - 1
_LARGEST_FLOAT = 3.4028234663852886e38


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


def whole_number(name: str, value: object, lowest: int, highest: int = LARGEST_INT32) -> int:
    if not lowest <= (number := checked_int(name, value)) <= highest:
        raise InvalidArgumentError(
            f"{name} must be a whole number from {lowest} to {highest}, not {value!r}"
        )
    return number


def path_or_name(name: str, value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"{name} must be a string or a path, not {value!r}")
    return os.fsdecode(value)


def keywords(name: str, value: object) -> dict[str, Any]:
    value = {} if value is None else value
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InvalidArgumentError(f"{name} must be a dict of keywords, not {value!r}")
    return dict(value)


def refuse(**asked: object) -> None:
    """Each keyword is true if the caller asked for that feature."""
    for name, wanted in asked.items():
        if wanted:
            raise UnsupportedFeatureError(f"The argument {name!r} is not supported: leave it out")
