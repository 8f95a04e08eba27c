"""The kinds of value that options take: from Python, and as the text of a flag or a variable."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.errors import InvalidArgumentError
from surefoot.util import checks

Check = Callable[[str, Any], Any]  # Takes an option's name and value, and gives the value.

_BOOLS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


@dataclass(frozen=True)
class Kind:
    """Text is held to more than Python's values are, as programs pass odd ones for "default"."""

    expected: str
    check: Check
    parse: Callable[[Any], Any]
    accepts: Callable[[Any], bool] = lambda _: True
    metavar: str = "N"
    is_list: bool = False  # It also reads a list of texts, as a repeated flag gives.

    def read(self, text: str | list[Any]) -> Any:
        try:
            if self.accepts(value := self.parse(text)):
                return value
        except InvalidArgumentError:
            raise
        except (KeyError, TypeError, ValueError):
            pass
        raise InvalidArgumentError(f"expected {self.expected}, not {text!r}")


def whole(lowest: int, highest: int = 2**30, check: Check | None = None) -> Kind:
    return Kind(
        f"a whole number from {lowest} to {highest}",
        check or (lambda name, value: checks.whole_number(name, value, lowest, highest)),
        int,
        lambda value: lowest <= value <= highest,
    )


def real(expected: str, accepts: Callable[[float], bool]) -> Kind:
    return Kind(expected, checks.checked_float, float, lambda x: abs(x) < 3.4e38 and accepts(x))


def named(numbers: Mapping[str, int], check: Check, metavar: str) -> Kind:
    """One of llama.cpp's enumerations. Text may give the name or the number."""
    spelled = {**numbers, **{str(number): number for number in numbers.values()}}
    expected = " or ".join(f"{name} ({number})" for name, number in numbers.items())
    return Kind(expected, check, lambda text: spelled[text.lower()], metavar=metavar)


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


def _numbers(name: str, value: object) -> list[float]:
    if not isinstance(value, Iterable):
        raise InvalidArgumentError(f"{name} must be a list of numbers, not {value!r}")
    return [checks.checked_float(name, each) for each in value]


NUMBER = real("a finite number", lambda _: True)
NON_NEGATIVE = real("a number that is 0 or more", lambda value: value >= 0)
POSITIVE = real("a number above 0", lambda value: value > 0)
PROBABILITY = real("a number from 0 to 1", lambda value: 0 <= value <= 1)
NUMBERS = Kind(
    "numbers", _numbers, lambda text: list(map(float, words(text))), metavar="N,N", is_list=True
)
SWITCH = Kind(
    "true or false",
    lambda _, value: bool(value),
    lambda text: _BOOLS[text.lower()],
    metavar="[BOOL]",
)
NAME = Kind("a name", checks.path_or_name, str, metavar="NAME")
OBJECT = Kind(
    "a JSON object", checks.keywords, json.loads, lambda value: isinstance(value, dict), "JSON"
)
