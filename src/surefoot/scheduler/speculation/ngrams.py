"""Finds where a text's last tokens have stood before."""

from array import array
from bisect import bisect_left, insort

import numpy as np

# An entry is the low bits of three tokens, the last one first, and then the place that follows
# them. So in sorted order, a text's neighbours are those that end most like it.
_TOKEN_BITS, _PLACE_BITS = 14, 22
_TOKEN_MASK, _PLACE_MASK = (1 << _TOKEN_BITS) - 1, (1 << _PLACE_BITS) - 1
_LAST_TOKEN_SHIFT = _PLACE_BITS + 2 * _TOKEN_BITS

# Of the places that have the same three tokens, this many of the latest are compared further.
_MOST_COMPARED = 6
# A longer match says no more about the next token.
LONGEST_MATCH = 32

# Stands between texts, and matches nothing.
BOUNDARY = -1
_START = [BOUNDARY] * 3


class NgramIndex:
    """A sorted array, which takes a tenth of a dict's memory and is built from a prompt at once."""

    def __init__(self, tokens: list[int]) -> None:
        self.tokens = _START + tokens
        ids = (np.array(self.tokens) & _TOKEN_MASK).astype(np.uint64)
        entries = np.arange(3, len(ids), dtype=np.uint64) & np.uint64(_PLACE_MASK)
        for age in range(3):
            shift = _LAST_TOKEN_SHIFT - age * _TOKEN_BITS
            entries |= ids[2 - age : -1 - age] << np.uint64(shift)
        self._entries = array("Q", np.sort(entries).tobytes())

    def __len__(self) -> int:
        return len(self.tokens) - len(_START)

    def append(self, token: int) -> None:
        entry = _key(self.tokens) | len(self.tokens) & _PLACE_MASK
        self.tokens.append(token)
        insort(self._entries, entry)

    def find(self, text: list[int]) -> tuple[int, int]:
        """The length of the longest match with the text's ending, and the place that follows it.
        The text is an index's `tokens`."""
        entries, key = self._entries, _key(text)
        end = bisect_left(entries, key + _PLACE_MASK)
        best = 0, 0
        for entry in entries[max(end - _MOST_COMPARED, 0) : end + 1]:
            if not (entry ^ key) >> _LAST_TOKEN_SHIFT:
                place = entry & _PLACE_MASK
                best = max(best, (match_length(text, self.tokens, place), place))
        return best


def match_length(text: list[int], source: list[int], place: int) -> int:
    """How many of the text's last tokens stand just before that place in the source."""
    length = 0
    while length < LONGEST_MATCH and text[-1 - length] == source[place - 1 - length] != BOUNDARY:
        length += 1
    return length


def _key(text: list[int]) -> int:
    key = (text[-1] & _TOKEN_MASK) << _TOKEN_BITS | text[-2] & _TOKEN_MASK
    return (key << _TOKEN_BITS | text[-3] & _TOKEN_MASK) << _PLACE_BITS


class History:
    """A model's latest replies."""

    def __init__(self, most_tokens: int = 2**15) -> None:
        self._most_tokens = most_tokens
        self.index: NgramIndex | None = None

    def add(self, tokens: list[int]) -> None:
        """Once it is full, the older half goes."""
        tokens = [*tokens, BOUNDARY]
        if self.index is None or len(self.index) + len(tokens) > self._most_tokens:
            earlier = self.index.tokens if self.index else []
            self.index = NgramIndex((earlier + tokens)[-self._most_tokens // 2 :])
            return
        for token in tokens:
            self.index.append(token)
