"""Turns a reply's bytes into text as they come."""

import codecs
from collections.abc import Sequence


class ReplyText:
    """Releases text only once it is certain: whole characters that start no stop string."""

    def __init__(self, stop: Sequence[str] = ()) -> None:
        self.chunks: list[str] = []  # Never empty strings. Joined, they are the reply so far.
        self.stopped = False
        self._stop = stop
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._held = ""

    def push(self, piece: bytes) -> None:
        text = self._held + self._decoder.decode(piece)
        found = [at for stop in self._stop if (at := text.find(stop)) >= 0]
        self.stopped = bool(found)
        end = min(found) if found else self._start_of_possible_stop(text)
        self._held = "" if found else text[end:]
        if end:
            self.chunks.append(text[:end])

    def flush(self) -> None:
        """At the end of the reply, what was held back turns out to be no stop string."""
        if self._held:
            self.chunks.append(self._held)
        self._held = ""

    def _start_of_possible_stop(self, text: str) -> int:
        for start in range(len(text) if self._stop else 0):
            rest = text[start:]
            if any(stop.startswith(rest) for stop in self._stop):
                return start
        return len(text)
