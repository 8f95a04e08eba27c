"""Reads the durations that flags, variables and requests give."""

import math
import re
from typing import Any

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(rf"(\d{{1,12}}(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)")
# Longer is as good as for ever, and would soon be beyond any date.
_LONGEST_SECONDS = 10 * 365 * 86400


def seconds(value: Any) -> Any:
    """A number, or a duration such as `1h30m`. A negative one is for ever."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    elif isinstance(value, str):
        spans = value.removeprefix("-")
        if not spans or len(spans) > 100 or _SPAN.sub("", spans):
            raise ValueError(f"expected seconds or a duration such as 10m, not {value!r}")
        total = sum(float(count) * _UNITS[unit] for count, unit in _SPAN.findall(spans))
        value = total if spans == value else -total
    if isinstance(value, int | float) and not 0 <= value <= _LONGEST_SECONDS:
        return math.inf
    return value
