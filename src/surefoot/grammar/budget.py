"""Limits on the work that goes into a grammar."""

import re

from surefoot.errors import GrammarError
from surefoot.grammar.abandonment import stop_if_abandoned

# Of a schema's JSON or a grammar's text.
MOST_CHARACTERS = 2 << 20

# Of the rules, groups, names and literals that llguidance gets. Each takes it up to 3 KB.
MOST_SYMBOLS = 45_000
_SYMBOL = re.compile(r"""\w+|[(*\n]|"[^"\\]*(?:\\.[^"\\]*)*"|/[^/\\]*(?:\\.[^/\\]*)*/""")

# The parser's time for one token grows with the square of the ways to go on.
MOST_CHOICES = 2000

# A step takes a few microseconds.
_MOST_STEPS = 400_000


class Budget:
    """References and combinations can make a small schema stand for a vast one."""

    def __init__(self, extra_steps: int = 0) -> None:
        self._left = _MOST_STEPS + extra_steps
        self._whole: Budget | None = None

    def share(self, steps: int) -> "Budget":
        """For a part that can be done without. It costs this one at most so many steps."""
        part = Budget(steps - _MOST_STEPS)
        part._whole = self
        return part

    def spend(self, steps: int) -> None:
        stop_if_abandoned()
        self._left -= steps
        if self._left < 0:
            raise too_large(f"working it out takes more than {_MOST_STEPS:,} steps")
        if self._whole:
            self._whole.spend(steps)


def check_length(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise too_large(f"it has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}")


def check_size(lark: str) -> None:
    check_length(lark)
    if (count := sum(1 for _ in _SYMBOL.finditer(lark))) > MOST_SYMBOLS:
        raise too_large(f"its rules have {count:,} symbols, and the limit is {MOST_SYMBOLS:,}")


def check_choices(count: int) -> None:
    if count > MOST_CHOICES:
        raise too_large(f"it has {count:,} choices in one place, and the limit is {MOST_CHOICES:,}")


def too_large(cause: str) -> GrammarError:
    return GrammarError(
        f"The grammar, schema or list of tools is too large: {cause}. Ask for less in each call"
    )
