"""Divides a text that is longer than the context into windows that fit."""

from itertools import pairwise

# So that a passage at the edge of one window is whole in the next.
_OVERLAP = 0.25


def adjacent_windows(length: int, most: int) -> list[slice]:
    """As few as hold every token once. They are of like sizes, so that none is a scrap."""
    count = max(1, -(-length // most))
    return [slice(*edges) for edges in pairwise(length * at // count for at in range(count + 1))]


def overlapping_windows(length: int, size: int) -> list[slice]:
    """Evenly spaced, from the text's start to its end."""
    if length <= size:
        return [slice(0, length)]
    steps = -(-(length - size) // (size - int(size * _OVERLAP)))
    starts = ((length - size) * at // steps for at in range(steps + 1))
    return [slice(start, start + size) for start in starts]
