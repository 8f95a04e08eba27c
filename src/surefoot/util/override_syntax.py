"""Reads `KEY=TYPE:VALUE`, in which flags, variables and config files spell `kv_overrides`."""

import math
from collections.abc import Callable, Iterable

from surefoot.errors import InvalidArgumentError

Value = bool | int | float | str

# As the server reads its other switches.
_BOOLS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


# By name: how to read a value, and what it must be.
_TYPES: dict[str, tuple[Callable[[str], Value], str]] = {
    "bool": (lambda text: _BOOLS[text.lower()], "true or false"),
    "int": (int, "a whole number"),
    "float": (_finite, "a finite number"),
    "str": (str, "text"),
}


def parse_overrides(entries: Iterable[object]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for key, value in map(_parse, entries):
        if found.setdefault(key, value) != value:
            raise InvalidArgumentError(f"{key} is given both {found[key]!r} and {value!r}")
    return found


def _parse(entry: object) -> tuple[str, Value]:
    key, _, typed = str(entry).partition("=")
    kind, colon, text = typed.partition(":")
    if not key or not colon or kind not in _TYPES:
        raise InvalidArgumentError(
            f"expected key={'|'.join(_TYPES)}:value, such as "
            f"tokenizer.ggml.add_bos_token=bool:false, not {entry!r}"
        )
    read, expected = _TYPES[kind]
    try:
        return key, read(text)
    except (KeyError, ValueError):
        raise InvalidArgumentError(f"expected {expected} for {key}, not {text!r}") from None
