"""Turns a reply's bytes into text as they come."""

import codecs
from collections.abc import Sequence


class ReplyText:
    """Releases text only once it is certain: whole characters that start no stop string.

    The stop string that starts earliest wins, however the text is cut into tokens. So one that is
    complete waits while a longer one, which began before it, may still be completed.
    """

    def __init__(self, stop: Sequence[str] = ()) -> None:
        self.chunks: list[str] = []  # Never empty strings. Joined, they are the reply so far.
        self.token_starts: list[int] = []  # For each piece, how many characters came before it.
        self.stopped = False
        self._stop = stop
        self._first_characters = {string[0] for string in stop}
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._released = 0
        self._held = ""

    def push(self, piece: bytes) -> None:
        self.token_starts.append(self._released + len(self._held))
        self._held = text = self._held + self._decoder.decode(piece)
        if text and self._first_characters.isdisjoint(text):  # Nearly always.
            self._held, self._released = "", self._released + len(text)
            self.chunks.append(text)
        else:
            self._release(self._start_of_possible_stop())

    def flush(self) -> None:
        """At the end of the reply, no unfinished stop string can be completed."""
        self._release(len(self._held))

    def _release(self, end: int) -> None:
        text = self._held
        if found := [at for stop in self._stop if 0 <= (at := text.find(stop)) <= end]:
            self.stopped, end = True, min(found)
        self._held = "" if found else text[end:]
        self._released += end
        if end:
            self.chunks.append(text[:end])

    def _start_of_possible_stop(self) -> int:
        for start in range(len(self._held) if self._stop else 0):
            rest = self._held[start:]
            if any(stop.startswith(rest) for stop in self._stop):
                return start
        return len(self._held)
