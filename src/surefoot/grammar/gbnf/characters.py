"""Sets of characters, as sorted and inclusive ranges of code points."""

from collections.abc import Callable, Iterable

Ranges = tuple[tuple[int, int], ...]

LAST_CODE_POINT = 0x10FFFF
SURROGATES = (0xD800, 0xDFFF)


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Every character outside the ranges. Surrogates are not characters."""
    gaps = []
    start = 0
    for low, high in sorted([*ranges, SURROGATES, (LAST_CODE_POINT + 1,) * 2]):
        if start < low:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return tuple(gaps)


def each_of(characters: Iterable[str]) -> Ranges:
    return tuple((code, code) for code in sorted(map(ord, characters)))


def spans(ranges: Ranges, escaped: Callable[[int], str]) -> str:
    """The inside of a character class."""
    return "".join(
        escaped(low) if low == high else f"{escaped(low)}-{escaped(high)}" for low, high in ranges
    )
