"""The shapes of constants, strings and numbers that fit all of some parts."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from surefoot.grammar.schemas import formats
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.keywords import Schema, all_of, counts, exact, kinds_of
from surefoot.grammar.schemas.negation import Exclusion
from surefoot.grammar.schemas.shapes import Constant, Number, Shape, Text, kind_of
from surefoot.grammar.schemas.terms import OWN_KEYWORDS
from surefoot.grammar.schemas.validation import Validator

_LARGEST_FRACTION = Fraction(2**52)  # A larger float is whole.
_MOST_REMAINDERS = 100_000  # Half a second for each digit.
_MOST_MULTIPLES = 2000


def constants(document: Document, parts: Sequence[Schema]) -> Iterator[Constant]:
    lists = [(part, key) for part in parts for key in ("const", "enum") if key in part]
    source, keyword = min(lists, key=lambda pair: pair[1])
    values = source["enum"] if keyword == "enum" else [source["const"]]
    others = [
        (part, key)
        for part in parts
        for key in part
        if key in OWN_KEYWORDS and key != "type" and (part is not source or key != keyword)
    ]
    document.budget.spend(len(values) * (2 + 20 * len(others)))
    kinds = kinds_of(parts)
    validator = Validator(document, document.budget) if others else None
    for constant in map(Constant, values):
        is_whole = kind_of(constant) == "number" and constant.value % 1 == 0
        if ("integer" if is_whole else kind_of(constant)) in kinds and (
            validator is None or validator.passes(constant.value, others)
        ):
            yield constant


def judge(document: Document, schemas: Sequence[Schema | bool]) -> Callable[[object], bool]:
    """Says whether a value fits them all."""
    if not schemas:
        return lambda _: True
    validator, keywords = Validator(document, document.budget), [({"allOf": schemas}, "allOf")]
    return lambda value: validator.passes(value, keywords)


def excluded(parts: Sequence[Schema], kind: str) -> list[Any]:
    """The constants of this kind that they leave out."""
    values = (value for each in _exclusions(parts, "enum") for value in each)
    return [value for value in values if kind_of(Constant(value)) == kind]


def texts(document: Document, parts: Sequence[Schema]) -> Iterator[Text]:
    least, most = counts(parts, "Length")
    names = (n for n in all_of(parts, "format") if n in formats.PATTERNS or n in formats.CHECKS)
    patterns, unmatched = (
        tuple(document.patterns[source] for source in dict.fromkeys(sources))
        for sources in (all_of(parts, "pattern"), _exclusions(parts, "pattern"))
    )
    if most is None or least <= most:
        but = tuple(dict.fromkeys(excluded(parts, "string")))
        yield Text(least, most, patterns, tuple(dict.fromkeys(names)), unmatched, but)


def numbers(document: Document, parts: Sequence[Schema], *, whole: bool) -> Iterator[Shape]:
    low = max(_bounds(parts, "Minimum", 1, whole=whole), default=None)
    high = min(_bounds(parts, "Maximum", -1, whole=whole), default=None)
    step = None
    if steps := list(map(exact, all_of(parts, "multipleOf"))):
        numerator = math.lcm(*(each.numerator for each in steps))
        step = Fraction(numerator, 1 if whole else math.gcd(*(each.denominator for each in steps)))
    if never_whole := bool(_exclusions(parts, "type")):
        if whole or (step and step.denominator == 1):
            return
        document.leave_to_check("a number that is not an integer")
        low = -_LARGEST_FRACTION if low is None else max(low, -_LARGEST_FRACTION)
        high = _LARGEST_FRACTION if high is None else min(high, _LARGEST_FRACTION)
    # Each excluded number ends one range and starts the next.
    holes = sorted(excluded(parts, "number"))
    document.budget.spend(20 * len(holes))
    starts = [None, *(_beyond(hole, 1, whole=whole) for hole in holes)]
    ends = [*(_beyond(hole, -1, whole=whole) for hole in holes), None]
    for start, end in zip(starts, ends, strict=True):
        first = max((each for each in (low, start) if each is not None), default=None)
        last = min((each for each in (high, end) if each is not None), default=None)
        if first is not None and last is not None:
            is_one_integer = first == last and first.denominator == 1
            lowest = math.ceil(first / step) * step if step else first
            if lowest > last or (never_whole and is_one_integer):
                continue
        yield from _followable(document, Number(whole, first, last, step, never_whole))


def _followable(document: Document, shape: Number) -> Iterator[Shape]:
    """llguidance keeps a state for each remainder, so it stalls on a step with many digits."""
    step, low, high = shape.step, shape.low, shape.high
    digits = step or Fraction()
    while digits.denominator > 1:
        digits *= 10
    if step is None or digits <= _MOST_REMAINDERS // (10 if document.is_lenient else 1):
        yield shape
    elif low is not None and high is not None and high - low < _MOST_MULTIPLES * step:
        document.budget.spend(_MOST_MULTIPLES)
        for multiple in (n * step for n in range(math.ceil(low / step), high // step + 1)):
            yield Constant(int(multiple) if multiple.denominator == 1 else float(multiple))
    else:
        document.leave_to_check("'multipleOf'")
        yield replace(shape, step=None)


def _exclusions(parts: Sequence[Schema], keyword: str) -> list[Any]:
    return all_of((part["not"] for part in parts if isinstance(part, Exclusion)), keyword)


def _bounds(parts: Sequence[Schema], name: str, sign: int, *, whole: bool) -> Iterator[Fraction]:
    """As inclusive ones. `sign` points inwards."""
    for bound in all_of(parts, name.lower()):
        yield exact(sign * math.ceil(sign * bound) if whole else bound)
    for bound in all_of(parts, f"exclusive{name}"):
        yield _beyond(bound, sign, whole=whole)


def _beyond(number: float, sign: int, *, whole: bool) -> Fraction:
    if whole or abs(number) >= 2**53:
        return Fraction(sign * (math.floor(sign * number) + 1))
    return exact(math.nextafter(number, sign * math.inf))
