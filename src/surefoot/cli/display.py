"""A model's text on its way to a terminal or a pipe."""

import os
from contextlib import suppress
from typing import TextIO

from surefoot.cli import console
from surefoot.cli.wrapping import WordWrapper

_ENDLESS = 2**30  # The width of a terminal that does not say.


class Display:
    """A pipe gets an answer exactly as it is. An aside is dimmed, and goes to stderr."""

    def __init__(self, stream: TextIO, *, wraps: bool, is_aside: bool = False) -> None:
        self._stream, self._is_aside = stream, is_aside
        self._is_terminal = console.is_terminal(stream)
        self._wrapper = WordWrapper(self._columns) if wraps and self._is_terminal else None
        self._is_in_line = False

    def write(self, text: str) -> None:
        if self._is_terminal or self._is_aside:
            text = console.without_controls(text)
        if text:
            self._is_in_line = not text.endswith("\n")
            self._show(self._wrapper.write(text) if self._wrapper else text)

    def end(self) -> None:
        """Shows what was held back, and ends the line."""
        if self._is_in_line:
            self.write("\n")

    def _show(self, text: str) -> None:
        if text and self._is_aside:
            console.status(text, end="")
        elif text:
            print(text, end="", file=self._stream, flush=True)

    def _columns(self) -> int:
        """Asked each time, since a terminal can be resized in mid-reply."""
        with suppress(OSError):
            return os.get_terminal_size(self._stream.fileno()).columns or _ENDLESS
        return _ENDLESS
