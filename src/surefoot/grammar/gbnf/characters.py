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


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    return complement(complement(ranges))


def each_of(characters: Iterable[str]) -> Ranges:
    return tuple((code, code) for code in sorted(map(ord, characters)))


def spans(ranges: Ranges, escaped: Callable[[int], str]) -> str:
    """The inside of a character class."""
    return "".join(
        escaped(low) if low == high else f"{escaped(low)}-{escaped(high)}" for low, high in ranges
    )


def in_regex(ranges: Ranges) -> str:
    """In llguidance's syntax."""
    inside = spans(ranges, _escaped)
    return inside if len(ranges) == 1 and "-" not in inside else f"[{inside}]"


def _escaped(code: int) -> str:
    return chr(code) if chr(code).isascii() and chr(code).isalnum() else f"\\x{{{code:x}}}"
