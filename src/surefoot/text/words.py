"""Cutting text into the words of a pre-tokenizer."""

from itertools import repeat

import regex

from surefoot.text.pretokenizers import GAPLESS, RESPELLED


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


def _compile(pattern: str) -> "regex.Pattern[str]":
    spelled = RESPELLED.get(pattern, pattern)
    return regex.compile(spelled if pattern in GAPLESS else f"({spelled})")
