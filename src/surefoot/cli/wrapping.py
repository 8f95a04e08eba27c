"""Breaks a reply's lines between words, as it streams to a terminal."""

import re
import unicodedata
from collections.abc import Callable

_TAB = 8
_FENCE = re.compile(r"`{3,}(?!.*`)|~{3,}")
_MARKER = re.compile(r"\s*(?:[-*+]|\d{1,3}[.)])")
_ZERO_WIDTH = ("Mn", "Me", "Cf")
_AS_EMOJI = "\ufe0f"  # It widens the character before it.


class WordWrapper:
    """A word is held back until it ends. So the cursor never moves back, which is safe on any
    terminal and at any change of its size. Code and tables are left for the terminal to wrap,
    since it copies those lines whole."""

    def __init__(self, columns: Callable[[], int]) -> None:
        self._columns = columns
        self._fence = ""  # What opened the block of code that the text is in.
        self._start_line()

    def _start_line(self) -> None:
        self._line = self._word = self._gap = ""
        self._column = self._indent = 0
        self._is_verbatim, self._is_in_long_word = bool(self._fence), False
        self._has_begun = False  # Whether more than an indent and a list's marker has come.

    def write(self, text: str) -> str:
        """What can be shown now."""
        return "".join(map(self._take, text))

    def flush(self) -> str:
        """The word that is held, after its spaces or a line break."""
        word, gap = self._word, self._gap
        if not word:
            return ""
        self._word = self._gap = ""
        # Some terminals wrap as soon as the last column is written.
        width = max(self._columns() - 1, 1)
        if self._column > self._indent and _advance(self._column, gap + word) > width:
            indent = self._indent if self._indent + _advance(0, word) <= width else 0
            gap, self._column = "\n" + " " * indent, 0
        self._column = _advance(self._column, gap.lstrip("\n") + word)
        return gap + word

    def _take(self, character: str) -> str:
        if character == "\n":
            shown = self.flush()
            self._note_fence(self._line.strip())
            self._start_line()
            return shown + "\n"
        if not self._has_begun and not self._word and character not in " \t":
            self._indent = _advance(0, self._line)
            self._is_verbatim |= character == "|" and not self._line.strip()
        self._line += character
        is_space = character in " \t"
        self._is_in_long_word &= not is_space
        if self._is_verbatim or self._is_in_long_word:
            self._has_begun = True
            gap, self._gap = self._gap, ""
            return gap + character
        shown = ""
        if self._word and (is_space or self._may_break_before(character)):
            self._has_begun = self._has_begun or not _MARKER.fullmatch(self._line[:-1])
            shown = self.flush()
        if is_space:
            self._gap += character
            return shown
        self._word += character
        # One that no line can hold, such as an address, has nothing to wait for.
        if len(self._word) >= self._columns():
            shown, self._is_in_long_word = shown + self.flush(), True
        return shown

    def _may_break_before(self, character: str) -> bool:
        """Chinese and Japanese have no spaces, but Korean does."""
        last = self._word[-1]
        if not _cells(character) or last == "\u200d":
            return False
        if _is_ideographic(character) or _is_ideographic(last):
            closes = unicodedata.category(character) in ("Pe", "Pf", "Po", "Sk", "Lm")
            return not closes and unicodedata.category(last) not in ("Ps", "Pi")
        return False

    def _note_fence(self, line: str) -> None:
        if not self._fence:
            self._fence = found[0] if (found := _FENCE.match(line)) else ""
        elif line.startswith(self._fence) and not line.strip(self._fence[0]):
            self._fence = ""


def _is_ideographic(character: str) -> bool:
    return _cells(character) == 2 and not "\uac00" <= character <= "\ud7a3"


def _cells(character: str) -> int:
    if unicodedata.category(character) in _ZERO_WIDTH:
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def _advance(column: int, text: str) -> int:
    for character in text:
        if character == "\t":
            column += _TAB - column % _TAB
        else:
            column += _cells(character) + (character == _AS_EMOJI)
    return column
