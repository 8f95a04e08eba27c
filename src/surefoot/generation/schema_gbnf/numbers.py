"""GBNF for the numbers within bounds."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

from surefoot.errors import GrammarError
from surefoot.generation.schemas import Schema

BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})

# Up to this many digits, a decimal keeps its order when it is read as a float.
_DIGITS = 15


def within_bounds(schema: Schema, *, whole: bool) -> str:
    """With k decimals, the numbers are a range of integers with a point before the last k."""
    options: list[str] = []
    for decimals in range(1 if whole else _DIGITS):
        least, most = _scaled_bounds(schema, 10**decimals, whole=whole)
        options += _magnitudes(max(least, 0), most, decimals)
        options += (f'"-" {digits}' for digits in _magnitudes(max(-most, 1), -least, decimals))
    if not options:
        raise GrammarError(f"No number of up to {_DIGITS} digits lies within the schema's bounds")
    return " | ".join(options)


def _scaled_bounds(schema: Schema, scale: int, *, whole: bool) -> tuple[int, int]:
    lows, highs = [], []
    for key in BOUNDS & schema.keys():
        if isinstance(schema[key], bool):
            raise GrammarError(f"'{key}' must be a number")
        bound = Fraction(str(schema[key])) * scale
        if key.endswith("inimum"):
            lows.append(math.ceil(bound) if key == "minimum" else math.floor(bound) + 1)
        else:
            highs.append(math.floor(bound) if key == "maximum" else math.ceil(bound) - 1)
    digits = max(_DIGITS, *(len(str(bound)) + 1 for bound in lows + highs)) if whole else _DIGITS
    largest = 10**digits - 1
    return max([-largest, *lows]), min([largest, *highs])


def _magnitudes(least: int, most: int, decimals: int) -> Iterator[str]:
    while least <= most:
        # The largest block from `least` on whose last digits are free, and of one length.
        free = 0
        while least and least % 10 ** (free + 1) == 0 and least + 10 ** (free + 1) - 1 <= most:
            free += 1
        step = 10**free
        digit = least // step % 10
        count = min(10 - digit, (most - least + 1) // step)
        fixed = str(least // step).zfill(decimals + 1 - free)[:-1]
        places = [*(f"[{each}]" for each in fixed), f"[{digit}-{digit + count - 1}]"]
        places += ["[0-9]"] * free
        if decimals:
            places.insert(-decimals, '"."')
        yield " ".join(
            place + (f"{{{repeats}}}" if (repeats := len(list(run))) > 1 else "")
            for place, run in itertools.groupby(places)
        )
        least += count * step
