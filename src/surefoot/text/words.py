"""Cutting text into the words of a pre-tokenizer."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, repeat

import regex

from surefoot.text.cutting import PART_SIZE, at_matches
from surefoot.text.pretokenizers import GAPLESS, RESPELLED

# Every pre-tokenizer starts a word here, whatever lies further off.
find_word_start = at_matches(re.compile(rb" (?<=[A-Za-z] )[A-Za-z]"))


class PatternSplitter:
    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._steps = [(_compile(pattern), pattern in GAPLESS) for pattern in patterns]

    def word_sizes(self, text: bytes) -> list[int]:
        """In bytes. Some may be zero."""
        # Bytes that are not UTF-8 pass through as lone surrogates.
        words = [text.decode("utf-8", "surrogateescape")]
        for pattern, is_gapless in self._steps:
            pieces, words = words, []
            # The last argument is `concurrent`. By default, `regex` gives up the interpreter's lock
            # at every match, which beside a busy thread costs milliseconds a word.
            for piece in pieces:
                if is_gapless:
                    words += pattern.findall(piece, None, None, False, False)
                elif piece:
                    words += pattern.split(piece, 0, False)
        if text.isascii():
            return list(map(len, words))
        return list(map(len, map(str.encode, words, repeat("utf-8"), repeat("surrogateescape"))))

    def batches_of_sizes(self, text: bytes) -> Iterator[list[int]]:
        """As `word_sizes`, but slower and in little memory. A very long word is a batch alone."""
        words: Iterable[str] = [text.decode("utf-8", "surrogateescape")]
        for pattern, is_gapless in self._steps:
            words = chain.from_iterable(map(partial(_cut_lazily, pattern, is_gapless), words))
        batch: list[int] = []
        total = 0
        for word in words:
            size = len(word.encode("utf-8", "surrogateescape"))
            if (total := total + size) > PART_SIZE and batch:
                yield batch
                batch, total = [], size
            batch.append(size)
        yield batch


def _compile(pattern: str) -> "regex.Pattern[str]":
    spelled = RESPELLED.get(pattern, pattern)
    return regex.compile(spelled if pattern in GAPLESS else f"({spelled})")


def _cut_lazily(pattern: "regex.Pattern[str]", is_gapless: bool, piece: str) -> Iterator[str]:
    if is_gapless:
        return (match[0] for match in pattern.finditer(piece, concurrent=False))
    return filter(None, pattern.splititer(piece, concurrent=False))
