"""Regular expressions for the numbers within bounds, with a bounded count of digits."""

import math
from collections.abc import Iterator
from fractions import Fraction

from surefoot.grammar.schemas.document import refusal

# On each side of the point: enough for any 64-bit integer, and any float.
DIGITS = 20
# An integer whose bound is longer may be as long as that, up to this.
_MOST_DIGITS = 310
_LARGEST_EXPONENT = 307

Bound = Fraction | None  # Inclusive.


def number_pattern(low: Bound, high: Bound, *, whole: bool) -> str:
    forms: list[str] = []
    if high is None or high >= 0:
        forms += _magnitudes(max(low or Fraction(), Fraction()), high, whole=whole)
    if low is None or low < 0:
        least = max(-(high or Fraction()), Fraction(whole))
        if negative := list(_magnitudes(least, None if low is None else -low, whole=whole)):
            forms.append(f"-({'|'.join(negative)})")
    if not forms:
        raise refusal("Unsatisfiable: no number that JSON can carry lies within its bounds")
    return "|".join(forms)


def _magnitudes(low: Fraction, high: Bound, *, whole: bool) -> Iterator[str]:
    if low >= 10**_MOST_DIGITS:
        return
    digits = max(DIGITS, len(str(int(low))) + 1)
    if whole and high is not None and high < 10**_MOST_DIGITS:
        digits = max(digits, len(str(int(high))))
    top = min(Fraction(10**digits - 1), 10**digits if high is None else high)
    yield from _integers(math.ceil(low), math.floor(top))
    if whole or low >= 10 ** (_LARGEST_EXPONENT + 1):
        return
    yield from _decimals(_as_float(low, math.inf), _as_float(top, -math.inf))
    yield from _scientific(low, high)


def _as_float(bound: Fraction, inwards: float) -> Fraction:
    """A number with a point is read as a float, which must not round it across the bound."""
    if bound < 2**53:
        return bound
    near = float(min(bound, Fraction(10 ** (_LARGEST_EXPONENT + 1))))
    is_outside = near != bound and (near < bound) == (inwards > 0)
    return Fraction(math.nextafter(near, inwards) if is_outside else near)


def _integers(low: int, high: int) -> Iterator[str]:
    while low <= high:
        length, longest = len(str(low)), len(str(high + 1)) - 1
        if low == 10 ** (length - 1) and longest >= length:
            yield "[1-9]" + _any_digits(length - 1, longest - 1)
            low = 10**longest
        else:
            last = min(high, 10**length - 1) if low else 0
            yield from _between(str(low), str(last), length)
            low = last + 1


def _decimals(low: Fraction, high: Fraction) -> Iterator[str]:
    places = DIGITS + (len(str(int(1 / high))) - 1 if 0 < high < 1 else 0)
    scale = 10**places
    start, end = math.ceil(low * scale), math.floor(high * scale)
    while start <= end:
        unit, rest = divmod(start, scale)
        if not rest and (units := (end + 1) // scale) > unit:
            yield rf"({'|'.join(_integers(unit, units - 1))})\.{_any_digits(1, places)}"
            start = units * scale
        else:
            last = min(end - unit * scale, scale - 1)
            fractions = _between(str(rest).zfill(places), str(last).zfill(places), 1)
            yield rf"{unit}\.({'|'.join(fractions)})"
            start = (unit + 1) * scale


def _scientific(low: Fraction, high: Bound) -> Iterator[str]:
    """With the exponents at which every mantissa is within the bounds."""
    fraction = rf"(\.{_any_digits(1, DIGITS)})?"
    if not low and high is None:
        yield rf"(0|[1-9]{_any_digits(0, DIGITS - 1)}){fraction}[eE][+-]?[0-9]{{1,2}}"
    if high == 0:
        return
    least, most = -_LARGEST_EXPONENT, _LARGEST_EXPONENT
    if low:
        least = max(least, -_exponent(1 / low))
    if high is not None:
        most = min(most, _exponent(high) - 1)
    # From here on, a float is not exactly the power of ten that it stands for.
    least, most = least + (least > 22), most - (high is not None and most > 20)
    exponents = [
        f"{sign}0?({'|'.join(_integers(first, last))})"
        for sign, first, last in ((r"\+?", max(least, 0), most), ("-", max(-most, 1), -least))
        if first <= last
    ]
    if exponents:
        yield f"[1-9]{fraction}[eE]({'|'.join(exponents)})"


def _exponent(number: Fraction) -> int:
    """Of the largest power of ten that is not above it."""
    guess = len(str(number.numerator)) - len(str(number.denominator))
    return guess - (Fraction(10) ** guess > number)


def _between(low: str, high: str, shortest: int, prefix: str = "") -> Iterator[str]:
    """The digits from `low` to `high`, which are equally long. Zeros at the end may be left out,
    down to the `shortest` length."""
    rest = len(low) - 1
    if not high.strip("0"):
        yield prefix + (f"0{{{max(shortest, 0)},{len(high)}}}" if shortest < len(high) else high)
        return
    if shortest <= 0 and not low.strip("0"):
        yield prefix
    first = int(low[0]) + bool(low[1:].strip("0"))
    last = int(high[0]) - bool(high[1:].strip("9"))
    if first <= last:
        yield f"{prefix}[{first}-{last}]{_any_digits(max(shortest - 1, 0), rest)}"
    for digit in sorted({low[0], high[0]}):
        if not first <= int(digit) <= last:
            yield from _between(
                low[1:] if digit == low[0] else "0" * rest,
                high[1:] if digit == high[0] else "9" * rest,
                shortest - 1,
                prefix + digit,
            )


def _any_digits(least: int, most: int) -> str:
    return f"[0-9]{{{least},{most}}}" if most else ""
