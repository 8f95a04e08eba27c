"""Reads values that flags, variables and requests spell as text. Any other kind passes through."""

import json
import math
import re
from typing import Any

from surefoot.util.override_syntax import parse_overrides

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


def json_value(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def items(value: Any) -> Any:
    """A JSON array, or words with commas between them."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else re.findall(r"[^,\s]+", value)


def words(value: Any) -> Any:
    """As `items`, but a flag's several values may each have commas too."""
    if not isinstance(value, list):
        return items(value)
    return [w for each in value for w in (each.split(",") if isinstance(each, str) else [each])]


def overrides(value: Any) -> Any:
    return parse_overrides(entries) if isinstance(entries := items(value), list) else entries
