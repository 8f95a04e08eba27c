"""Reads values that flags, variables and requests spell as text. Any other kind passes through."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(rf"(\d{{1,12}}(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)")
# Longer is as good as for ever, and would soon be beyond any date.
_LONGEST_SECONDS = 10 * 365 * 86400

_TYPES: dict[str, Callable[[str], object]] = {
    "bool": lambda text: text.lower() in ("true", "1"),
    "int": int,
    "float": float,
    "str": str,
}
_OVERRIDE = re.compile(rf"([^=]+)=({'|'.join(_TYPES)}):(.*)", re.DOTALL)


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


def json_value(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def items(value: Any) -> Any:
    """A JSON array, or words with commas between them."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else re.findall(r"[^,\s]+", value)


def overrides(value: Any) -> Any:
    if not isinstance(entries := items(value), list):
        return entries
    found = {}
    for entry in entries:
        if not (match := _OVERRIDE.fullmatch(str(entry))):
            raise ValueError(f"expected key=bool|int|float|str:value, not {entry!r}")
        found[match[1]] = _TYPES[match[2]](match[3])
    return found
