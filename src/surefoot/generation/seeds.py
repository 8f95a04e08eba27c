"""The seeds of successive requests."""

import random
import secrets

from surefoot.native.handles import checked_int

# llama-cpp-python's two spellings of "choose one at random".
RANDOM_SEEDS = (-1, 0xFFFFFFFF)


class Seeds:
    """With a fixed start, requests differ from each other, but a whole program repeats."""

    def __init__(self, start: int | None) -> None:
        start = None if start is None else checked_int("seed", start)
        fixed = start is not None and start not in RANDOM_SEEDS
        self._fixed = random.Random(str(start)) if fixed else None

    def next(self, requested: int | None = None) -> int:
        if requested is None and self._fixed is not None:
            return self._fixed.getrandbits(64)
        # From the system each time, so that forked processes do not repeat each other.
        return secrets.randbits(64) if requested is None or requested in RANDOM_SEEDS else requested
