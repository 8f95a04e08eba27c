"""Turns a reply's bytes into text as they come."""

import codecs
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Protocol


class Follower(Protocol):
    """Reads a reply's text as it is written, to tell its content from its thoughts and calls."""

    def push(self, text: str) -> None: ...

    def flush(self) -> None: ...

    def is_content(self, at: int) -> bool | None:
        """None until that is known."""


class ReplyText:
    """Releases text only once it is certain: whole characters that start no stop string.

    The stop string that starts earliest wins, however the text is cut into tokens. So one that is
    complete waits while a longer one, which began before it, may still be completed.

    A stop string may also spell tokens that have no text in the reply, such as control tokens.
    """

    def __init__(
        self,
        stop: Sequence[str] = (),
        turn_ends: Sequence[str] = (),
        follower: Follower | None = None,
    ) -> None:
        """With a `follower`, only the `turn_ends` stop it outside its content."""
        self._turn_ends, self._follower = turn_ends, follower
        self._own_stops, stop = stop, (*stop, *turn_ends)
        self._longest_stop = max(map(len, stop), default=0)
        self.chunks: list[str] = []  # Never empty strings. Joined, they are the reply so far.
        self.token_starts: list[int] = []  # For each piece, how many characters came before it.
        self.stopped = False
        self.stop_string: str | None = None  # Never one of the `turn_ends`.
        self._stop = stop
        self._first_characters = {string[0] for string in stop}
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._released = 0
        self._held = ""
        self._spelled = _SpelledSearch(stop)
        self._last_hidden = 0

    def push(self, piece: bytes, hidden: bytes = b"") -> None:
        """`hidden` is the name of a token whose piece is empty."""
        self.token_starts.append(start := self._released + len(self._held))
        added = self._decoder.decode(piece)
        if self._follower:
            self._follower.push(added)
        self._held = text = self._held + added
        if hidden and self._stop:
            self._push_hidden(hidden)
        elif self._spelled.pending:
            self._spelled.extend(enumerate(added, start))
        elif text and self._first_characters.isdisjoint(text):  # Nearly always.
            self._held, self._released = "", self._released + len(text)
            self.chunks.append(text)
            return
        self._release(self._start_of_possible_stop())

    def flush(self, hidden: bytes = b"") -> None:
        """At the end of the reply, only the `hidden` token that ended it can complete a stop."""
        if self._follower:
            self._follower.flush()
        if hidden and self._held:
            self._push_hidden(hidden)
            if self._spelled.found == self._released + len(self._held):  # It cuts nothing off.
                self._spelled.found = None
        self._release(len(self._held))

    def _push_hidden(self, name: bytes) -> None:
        end = self._released + len(self._held)
        # Unless a search is under way, it starts with the text that is held since the last one.
        start = end if self._spelled.pending else max(self._released, self._last_hidden)
        before = enumerate(self._held[start - self._released :], start)
        self._spelled.extend([*before, (end, name.decode(errors="replace"))])
        self._last_hidden = end

    def _release(self, end: int) -> None:
        text = self._held
        starts = [text.find(stop) for stop in self._turn_ends]
        for stop in self._own_stops:
            at, is_certain = self._find_in_content(stop)
            if is_certain:
                starts.append(at)
            else:
                end = min(end, at)
        if self._spelled.found is not None:
            starts.append(self._spelled.found - self._released)
        if found := [at for at in starts if 0 <= at <= end]:
            self.stopped, end = True, min(found)
            self.stop_string = next((s for s in self._own_stops if text.startswith(s, end)), None)
        self._held = "" if found else text[end:]
        self._released += end
        if end:
            self.chunks.append(text[:end])

    def _find_in_content(self, stop: str) -> tuple[int, bool]:
        """Where it first is in the held text, and whether that is known to be content."""
        at = self._held.find(stop)
        while at >= 0 and self._follower:
            if (verdict := self._follower.is_content(self._released + at)) is not False:
                return at, bool(verdict)
            at = self._held.find(stop, at + 1)
        return at, True

    def _start_of_possible_stop(self) -> int:
        pending = self._spelled.pending
        end = pending[0][0] - self._released if pending else len(self._held)
        for start in range(max(0, len(self._held) - self._longest_stop), end):
            rest = self._held[start:]
            if any(stop.startswith(rest) for stop in self._stop):
                return start
        return end


class _SpelledSearch:
    """Looks for stop strings in a reply whose hidden tokens are spelled out. A match takes in such
    a token whole, so that a stop at "start" does not see <|im_start|>."""

    def __init__(self, stop: Sequence[str]) -> None:
        self._stop = stop
        self.found: int | None = None  # Where the earliest match starts in the reply.
        # From where a match may still start: each character or name, after its place in the reply.
        self.pending: list[tuple[int, str]] = []

    def extend(self, units: Iterable[tuple[int, str]]) -> None:
        pending = [*self.pending, *units]
        text = "".join(unit for _, unit in pending)
        edges = list(accumulate((len(unit) for _, unit in pending), initial=0))
        ends, unfinished = set(edges), len(pending)
        for first, (place, _) in enumerate(pending):
            start, rest = edges[first], text[edges[first] :]
            if any(rest.startswith(stop) and start + len(stop) in ends for stop in self._stop):
                self.found = place if self.found is None else min(self.found, place)
            elif any(stop.startswith(rest) for stop in self._stop):
                unfinished = min(unfinished, first)
        self.pending = pending[unfinished:]
