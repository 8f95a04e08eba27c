"""Cutting a long text into parts, at places where that changes none of its tokens."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from surefoot.native.vocabulary import TokenType, Vocabulary

# In bytes. So much takes milliseconds and a few megabytes to tokenize.
PART_SIZE = 1 << 16

# Gives the first place to cut a text from some offset on, or else its end.
FindCut = Callable[[bytes, int], int]

_MERGED_TYPES = (TokenType.NORMAL, TokenType.USER_DEFINED, TokenType.BYTE)
_CONTINUATIONS = slice(0x80, 0xC0)
_SCAN_SIZE = 4096


def parts(text: bytes, find_cut: FindCut) -> Iterator[bytes]:
    start = 0
    while start < len(text):
        end = find_cut(text, start + PART_SIZE)
        yield text[start:end]
        start = end


def at_matches(pattern: re.Pattern[bytes]) -> FindCut:
    return lambda text, start: (
        match.start() if (match := pattern.search(text, start)) else len(text)
    )


class MergeReach:
    """What the tokens of a BPE vocabulary say about a word before it is merged."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        pieces, sizes = vocabulary.joined_pieces()
        is_merged = np.isin(np.frombuffer(vocabulary.types, np.uint8), _MERGED_TYPES)
        # Any other byte may be dropped, or share one unknown token with its neighbours.
        is_token = np.zeros(256, bool)
        is_token[pieces[np.repeat(is_merged & (sizes == 1), sizes)]] = True

        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        is_inside = owners[:-1] == owners[1:]
        self._is_seam = np.outer(is_token, is_token)
        self._is_seam[pieces[:-1][is_inside], pieces[1:][is_inside]] = False
        self._is_seam[:, _CONTINUATIONS] = False

        longest = np.ones(256, np.int64)
        np.maximum.at(longest, pieces, np.repeat(sizes, sizes))
        self._least_shares = is_token / longest

    def find_cut(self, word: bytes, start: int) -> int:
        """Between two bytes that are neighbours in no token."""
        codes = np.frombuffer(word, np.uint8)
        for at in range(start, len(word), _SCAN_SIZE):
            window = codes[at - 1 : at + _SCAN_SIZE]
            if (seams := self._is_seam[window[:-1], window[1:]]).any():
                return at + int(seams.argmax())
        return len(word)

    def fewest_tokens(self, word: bytes) -> int:
        """Each byte is at least its share of the longest token that has it."""
        codes = np.frombuffer(word, np.uint8)
        counts = np.zeros(256, np.int64)
        for at in range(0, len(word), PART_SIZE):
            counts += np.bincount(codes[at : at + PART_SIZE], minlength=256)
        return int((counts * self._least_shares).sum())
