"""A pattern for any of thousands of fixed strings."""

import os
import re
from collections.abc import Iterable
from itertools import groupby

# The parser of patterns recurses. Below this many forks, strings are simply listed.
_DEEPEST = 40
# Anchored, so that a search gives up at once.
_NOTHING = r"\A(?!)"


def any_of(texts: Iterable[str]) -> str:
    """Matches the longest of the texts that is there. It is shaped as a tree of their prefixes, so
    the time to match does not grow with their number."""
    return _tree(sorted(set(texts)), 0) or _NOTHING


def _tree(texts: list[str], depth: int) -> str:
    """The texts are sorted and distinct."""
    if len(texts) < 2 or depth == _DEEPEST:
        choices = [re.escape(text) for text in sorted(texts, key=len, reverse=True)]
        return _either(choices)
    if shared := os.path.commonprefix([texts[0], texts[-1]]):  # noqa: RUF071
        return re.escape(shared) + _tree([text[len(shared) :] for text in texts], depth)
    # Equal branches are written once, which leaves little of a series such as <unused0>...
    starts: dict[str, list[str]] = {}
    for first, group in groupby(filter(None, texts), key=lambda text: text[0]):
        rest = _tree([text[1:] for text in group], depth + 1)
        starts.setdefault(rest, []).append(re.escape(first))
    if depth == 0:  # A search skips ahead only to plain first characters.
        choices = [first + rest for rest, firsts in starts.items() for first in firsts]
    else:
        choices = [f"[{''.join(firsts)}]{rest}" for rest, firsts in starts.items()]
    return _either(choices if texts[0] else [*choices, ""])


def _either(choices: list[str]) -> str:
    return f"(?:{'|'.join(choices)})" if len(choices) > 1 else "".join(choices)
