"""Collects what a syntax reads, and releases it as deltas once it is certain."""

import secrets
from collections.abc import Collection

from surefoot.chat.parsing.deltas import CallArguments, CallStart, Content, Delta, Reasoning
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading

# A model that is stuck in a loop can open thousands of calls, each of which fails only at the end.
_MOST_READINGS = 16


class Reply:
    """A delta cannot be taken back. So a call goes out as it comes only if a grammar vouches for
    it. Otherwise it is held until it proves whole, and is content if it does not."""

    def __init__(self, reader: Reader, names: Collection[str], *, streams_calls: bool) -> None:
        self.streams_calls = streams_calls
        self.started_calls = 0
        self.finished_calls = 0
        self._reader = reader
        self._names = names
        self._ready: list[Delta] = []
        self._held: list[Delta] = []
        self._released_to = 0  # The text before this is accounted for.
        self._furthest_failure = self._reread = 0
        # White space that borders on a thought or a call is part of the syntax.
        self._trims = {Content: False, Reasoning: True}
        self._space: dict[type, list[str]] = {Content: [], Reasoning: []}
        self._holds_space = bool(names)
        self._has_content = False

    def collect(self) -> list[Delta]:
        ready, self._ready = self._ready, []
        return ready

    def content(self, text: str) -> None:
        self._text(Content, text, holds_space=self._holds_space)

    def reasoning(self, text: str) -> None:
        self._text(Reasoning, text, holds_space=True)

    def end_thought(self) -> None:
        self._trims[Content] = not self._has_content

    def end(self) -> None:
        if self._space[Content] and not self.started_calls:
            self._ready.append(Content("".join(self._space[Content])))
        self._space[Content] = []

    def attempt(self, calls: Reading[None]) -> Reading[bool]:
        """If they are malformed, the reader goes back to the first text that is not yet out."""
        self._released_to = self._reader.at
        try:
            yield from calls
        except (MalformedError, RecursionError):
            self._held = []
            self._go_back()
            return False
        return True

    def start_call(self, name: object) -> None:
        if not isinstance(name, str) or name not in self._names:
            raise MalformedError
        self._call_part(CallStart(self.started_calls, f"call_{secrets.token_hex(12)}", name))

    def arguments(self, text: str) -> None:
        self._call_part(CallArguments(self.started_calls - self.streams_calls, text))

    def drop_rest(self) -> Reading[None]:
        """For an enforced call that is cut off where nothing but its syntax is left."""
        yield from self._reader.until()
        self._released_to = self._reader.at

    def end_call(self) -> None:
        self._release()
        self.finished_calls += 1

    def _go_back(self) -> None:
        """Once the text has been read too often, what failed is content, with no second look."""
        reader = self._reader
        self._furthest_failure = max(self._furthest_failure, reader.at)
        self._reread += reader.at - self._released_to
        if self._reread <= _MOST_READINGS * self._furthest_failure:
            reader.at = self._released_to
        else:
            self.content(reader.text[self._released_to : reader.at])

    def _call_part(self, delta: Delta) -> None:
        self._held.append(delta)
        if self.streams_calls:
            self._release()

    def _release(self) -> None:
        self.started_calls += sum(isinstance(delta, CallStart) for delta in self._held)
        self._ready += self._held
        self._held = []
        self._released_to = self._reader.at
        self._space[Content] = []
        self._trims[Content] = not self._has_content

    def _text(self, kind: type[Content | Reasoning], text: str, *, holds_space: bool) -> None:
        text = text.lstrip() if self._trims[kind] else text
        certain = text.rstrip() if holds_space else text
        if certain:
            self._trims[kind] = False
            self._has_content |= kind is Content
            self._ready.append(kind("".join([*self._space[kind], certain])))
            self._space[kind] = []
        if space := text[len(certain) :]:
            self._space[kind].append(space)
