"""Shortens a conversation that has outgrown the context."""

import bisect
from collections.abc import Callable, Sequence

from surefoot.errors import ContextOverflowError
from surefoot.model.requests import Json

_KEPT_ROLES = ("system", "developer")


def fits(messages: Sequence[Json], length_of: Callable[[Sequence[Json]], int], most: float) -> bool:
    try:
        return length_of(messages) <= most
    except ContextOverflowError:
        return False


def without_old_turns(
    messages: Sequence[Json], length_of: Callable[[Sequence[Json]], int], most: float
) -> list[Json]:
    """Keeps the system and developer messages, the last exchange, and those before it that fit in
    `most` tokens."""
    starts = [at for at, message in enumerate(messages) if message["role"] == "user"] or [0]

    def since(start: int) -> list[Json]:
        return [m for at, m in enumerate(messages) if at >= start or m["role"] in _KEPT_ROLES]

    first = bisect.bisect_left(
        starts, True, hi=len(starts) - 1, key=lambda start: fits(since(start), length_of, most)
    )
    return since(starts[first])
