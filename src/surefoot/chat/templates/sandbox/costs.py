"""Charges, in advance, for the operations whose result or work can far exceed their input."""

import re
from collections.abc import Sequence, Sized
from typing import Any

import jinja2.sandbox

from surefoot.chat.templates.sandbox.budget import ITEM, Budget, check_bits, current
from surefoot.util.nesting import levels_of

# By the name of a filter, a test, a method or a function.
_PADDING = frozenset(["center", "ljust", "rjust", "zfill", "to_bytes"])
_ITEM_MAKING = frozenset(["batch", "slice"])
_FORMATTING = frozenset(["format", "odd", "even", "divisibleby"])  # The tests use `%`.
_NAIVE_SEARCHES = frozenset(
    ["strip", "lstrip", "rstrip", "trim", "rfind", "rindex", "rsplit", "rpartition"]
)
_QUADRATIC_IN_NUMBERS = frozenset(["round", "generate_lorem_ipsum"])
_QUADRATIC = frozenset(["wordwrap", "urlize", "striptags", "unescape", "pprint"])
_SLOW_CODEC = re.compile("puny|idna", re.IGNORECASE)
_LONGEST_TIME_FIELD = 256  # For each character of its format, Python lets strftime write this many.

_FIELD = re.compile(r"%(?:\([^()]*\))?([-+ #.*\d]*)(\(?)")
_DIGITS = re.compile(r"\d+")


def charge_call(name: str, subject: Any, others: Sequence[Any]) -> None:
    """`subject` is what is filtered or tested, or whose method is called."""
    budget = current()
    size = budget.read(subject)
    if not others and name not in _QUADRATIC and name not in _FORMATTING:
        return
    other_size = sum(map(budget.read, others))
    amount = other_size + sum(abs(each) for each in others if isinstance(each, int))
    if name in _PADDING:
        budget.expect(size + amount)
    elif name in _ITEM_MAKING:
        budget.expect(size + amount * ITEM)
        budget.spend(amount)
    elif name in _NAIVE_SEARCHES:
        budget.spend(size * other_size // ITEM**2)
    elif name in _FORMATTING:
        _charge_percent(budget, str(subject), tuple(others))
    elif name in _QUADRATIC_IN_NUMBERS:
        budget.spend(amount**2)
    elif name in _QUADRATIC or (name in ("encode", "decode") and _SLOW_CODEC.search(str(others))):
        budget.spend((size + amount) ** 2 // ITEM)
    elif name == "sum" and any(isinstance(each, list | tuple) for each in others):
        budget.spend((size + amount) ** 2 // ITEM**3)  # Lists are copied at each addition.
    elif name.startswith("strftime_"):
        budget.expect(other_size * _LONGEST_TIME_FIELD)
    elif name == "tojson":
        # Separators come once for each item, and only an indent comes once for each level too.
        pairs = [each for each in others if isinstance(each, list | tuple)]
        separators = sum(_length(part) for pair in pairs for part in pair)
        indent = amount - sum(map(budget.read, pairs))
        budget.expect(size + size // ITEM * separators + _indentations(subject) * indent)
    else:
        inserted = other_size if name == "replace" else amount  # Its number is only a limit.
        budget.expect(size + _insertions(name, subject, others) * inserted)


def charge_operator(operator: str, left: Any, right: Any) -> None:
    budget = current()
    if operator == "**" and isinstance(left, int) and isinstance(right, int):
        check_bits((abs(left).bit_length() - 1) * max(right, 0))
    elif operator == "+":
        budget.expect(_length(left) + _length(right))
    elif operator == "*":
        for repeated, count in ((left, right), (right, left)):
            budget.expect(_length(repeated) * count if isinstance(count, int) else 0)
    else:
        budget.read(left)
        budget.read(right)
        if operator == "%" and isinstance(left, str | bytes):
            _charge_percent(budget, str(left), right if isinstance(right, tuple) else (right,))


class ChargingFormatter(jinja2.sandbox.SandboxedFormatter):
    """Goes through `str.format` ahead of it. Only here are nested widths known."""

    _size = 0

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        current().read(value)
        return super().convert_field(value, conversion)

    def format_field(self, value: Any, format_spec: str) -> Any:
        budget = current()
        budget.spend(ITEM)
        budget.expect(self._size + _widths(format_spec))
        text = super().format_field(value, format_spec)
        self._size += len(text)
        return text


def _charge_percent(budget: Budget, text: str, values: tuple[Any, ...]) -> None:
    budget.spend(text.count("%"))
    largest = max(map(budget.read, values), default=0)
    stars = sum(abs(value) for value in values if isinstance(value, int))
    size = len(text)
    for flags, odd_key in _FIELD.findall(text):
        # Where a key has brackets of its own, any number could be its width.
        size += largest + _widths(text if odd_key else flags) + stars * ("*" in flags)
        budget.spend(len(text) * len(odd_key))
        budget.expect(size)


def _widths(specification: str) -> int:
    return sum(int(digits.lstrip("0")[:20] or 0) for digits in _DIGITS.findall(specification))


def _length(value: object) -> int:
    """Of a copy, which shares the items."""
    if isinstance(value, str | bytes):
        return len(value)
    return len(value) * ITEM if isinstance(value, list | tuple) else 0


def _insertions(name: str, subject: Any, others: Sequence[Any]) -> int:
    """How often the other arguments can turn up in the result."""
    match name:
        case "join":  # The filter takes the items first, and the method takes the separator.
            return len(subject) if isinstance(subject, Sized) else 0
        case "replace" if isinstance(subject, bytes):
            return len(subject) + 1
        case "replace":
            return str(subject).count(str(others[0]))
        case "indent":
            return len(str(subject).splitlines()) + 1
        case "expandtabs" | "translate":
            return len(subject)
    return 0


def _indentations(value: object) -> int:
    """Each item counts for as deep as it lies, and its closing bracket again."""
    return sum(2 * depth * len(level) for depth, level in enumerate(levels_of(value), 1))
