"""The seeds of successive requests."""

import secrets

from surefoot.util.checks import checked_int

# llama-cpp-python's two spellings of "choose one at random".
RANDOM_SEED = 0xFFFFFFFF
_RANDOM_SEEDS = (-1, RANDOM_SEED)

# Large and odd, so that series from neighbouring starts do not meet. The engine scrambles each.
_STEP = 0x5851F42D4C957F2D


class Seeds:
    """With a fixed start, requests differ from each other, but a whole program repeats."""

    def __init__(self, start: int | None) -> None:
        start = RANDOM_SEED if start is None else checked_int("seed", start)
        self.state = RANDOM_SEED if start in _RANDOM_SEEDS else start % 2**64  # Starts the rest.

    def next(self, requested: int | None = None) -> int:
        if requested is None and self.state != RANDOM_SEED:
            self.state = seed = (self.state + _STEP) % 2**64
            return seed
        # From the system each time, so that forked processes do not repeat each other.
        return (
            secrets.randbits(64) if requested is None or requested in _RANDOM_SEEDS else requested
        )
