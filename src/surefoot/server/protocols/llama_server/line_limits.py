"""The limits with which editors keep a suggestion short: its indentation, and its time."""

import time


class LineLimits:
    """Neither limit applies to the first line."""

    def __init__(self, least_indent: int, most_seconds: float) -> None:
        self.is_reached = False
        self._least_indent, self._most_seconds = least_indent, most_seconds
        self._started_at: float | None = None
        self._has_new_line = False
        self._indent: str | None = None  # Held back, until the line's first word shows its depth.

    def passed(self, text: str) -> str:
        """The part of the reply's next text that may go out."""
        self._started_at = self._started_at or time.monotonic()
        kept = []
        for character in text:
            if self._indent is not None:
                if character in " \t":
                    self._indent += character
                    continue
                if character not in "\r\n" and len(self._indent) < self._least_indent:
                    self._indent, self.is_reached = None, True
                    break
                kept.append(self._indent)
            kept.append(character)
            self._has_new_line |= character == "\n"
            self._indent = "" if character == "\n" and self._least_indent else None
        is_late = 0 < self._most_seconds < time.monotonic() - self._started_at
        self.is_reached |= is_late and self._has_new_line
        return "".join(kept)

    def rest(self) -> str:
        return self._indent or ""
