"""Collects what a syntax reads, and releases it as deltas once it is certain."""

import secrets
from bisect import bisect_right
from collections.abc import Callable

from surefoot.chat.parsing.deltas import CallArguments, CallStart, Content, Delta, Reasoning
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.tools.choice import ToolChoice

# Whether a grammar holds the calls that begin at this place in the text.
Enforcer = Callable[[int], bool]

# A model that is stuck in a loop can open thousands of calls, each of which fails only at the end.
_MOST_READINGS = 16


class Reply:
    """A delta cannot be taken back. So a call goes out as it comes only if a grammar vouches for
    it. Otherwise it is held until it proves whole, and is text if it does not."""

    def __init__(self, reader: Reader, tools: ToolChoice, enforcer: Enforcer | None) -> None:
        """Without an `enforcer`, one grammar holds the whole reply."""
        self.tools = tools
        self.is_enforced = False  # A grammar holds the calls that are being read.
        self.is_thinking = False
        self.started_calls = self.finished_calls = 0
        self._reader = reader
        self._enforcer = enforcer
        self._ready: list[Delta] = []
        self._held: list[Delta] = []
        self._begun_calls = self._ended_calls = 0  # With those that are held.
        self._may_enforce = self._must_end_reply = False
        self._released_to = 0  # The text before this is accounted for.
        self._content_edges: list[int] = []  # Where content starts and ends, in turn.
        self._furthest_failure = self._reread = 0
        # White space that borders on a thought or a call is part of the syntax.
        self._trims = {Content: False, Reasoning: True}
        self._space: dict[type, list[str]] = {Content: [], Reasoning: []}
        self._has_content = False

    def collect(self) -> list[Delta]:
        ready, self._ready = self._ready, []
        return ready

    def is_content(self, at: int) -> bool | None:
        """Of a place in the text. None until that is known."""
        if at >= self._released_to and not self._reader.ended:
            return None
        return bisect_right(self._content_edges, at) % 2 == 1

    def content(self, text: str) -> None:
        """The text that was read last."""
        text = text.lstrip() if self._trims[Content] else text
        edges, end = self._content_edges, self._reader.at
        if edges and edges[-1] == end - len(text):
            edges[-1] = end
        elif text:
            edges += end - len(text), end
        self._text(Content, text, holds_space=bool(self.tools.callable))

    def reasoning(self, text: str) -> None:
        self._text(Reasoning, text.lstrip() if self._trims[Reasoning] else text, holds_space=True)

    def text(self, text: str) -> None:
        (self.reasoning if self.is_thinking else self.content)(text)

    def end_thought(self) -> None:
        self.is_thinking = False
        self._trims[Content] = not self._has_content

    def end(self) -> None:
        if self._space[Content] and not self.started_calls:
            self._ready.append(Content("".join(self._space[Content])))
        self._space[Content] = []

    def attempt(self, calls: Reading[None], *, must_end_reply: bool = False) -> Reading[bool]:
        """If they are malformed, the reader goes back to the first text that is not yet out.

        Calls that `must_end_reply` could otherwise be a draft or an example. No grammar holds them.
        """
        reader = self._reader
        self._released_to = start = reader.at
        self._may_enforce, self._must_end_reply = not must_end_reply, must_end_reply
        try:
            if self.tools.required:
                self.enforce()
            yield from calls
            if must_end_reply:
                yield from reader.skip_space()
                if (yield from reader.peek()):
                    raise MalformedError
                self._release()
        except (MalformedError, RecursionError):
            self._held = []
            self._begun_calls, self._ended_calls = self.started_calls, self.finished_calls
            self._go_back()
        if self.is_enforced and reader.ended:  # It was cut off, and only its syntax is left.
            reader.at, self._space[Content] = len(reader.text), []
        self.is_enforced = self._may_enforce = False
        return reader.at > start

    def enforce(self) -> None:
        """From here on, the text can only be calls."""
        if self._may_enforce:
            self._may_enforce = False
            self.is_enforced = self._enforcer is None or self._enforcer(self._released_to)

    def end_enforcement(self) -> None:
        """The call is ending in a way that its grammar took for text."""
        self.is_enforced &= self._enforcer is None

    def start_call(self, name: object) -> None:
        if not isinstance(name, str) or not (tool := self.tools.by_name.get(name)):
            raise MalformedError
        index, self._begun_calls = self._begun_calls, self._begun_calls + 1
        self._call_part(CallStart(index, f"call_{secrets.token_hex(12)}", name, tool.is_custom))

    def arguments(self, text: str) -> None:
        self._call_part(CallArguments(self._begun_calls - 1, text))

    def end_call(self) -> None:
        self._ended_calls += 1
        if not self._must_end_reply:
            self._release()

    def _go_back(self) -> None:
        """Once the text has been read too often, what failed is text, with no second look."""
        reader = self._reader
        self._furthest_failure = max(self._furthest_failure, reader.at)
        self._reread += reader.at - self._released_to
        if self._reread <= _MOST_READINGS * (self._furthest_failure + _MOST_READINGS):
            reader.at = self._released_to
        else:
            self.text(reader.text[self._released_to : reader.at])

    def _call_part(self, delta: Delta) -> None:
        self._held.append(delta)
        if self.is_enforced:
            self._release()

    def _release(self) -> None:
        self.started_calls, self.finished_calls = self._begun_calls, self._ended_calls
        self._ready += self._held
        self._held = []
        self._released_to = self._reader.at
        self._space[Content] = []
        self._trims[Content] = not self._has_content

    def _text(self, kind: type[Content | Reasoning], text: str, *, holds_space: bool) -> None:
        self._released_to = self._reader.at
        certain = text.rstrip() if holds_space else text
        if certain:
            self._trims[kind] = False
            self._has_content |= kind is Content
            self._ready.append(kind("".join([*self._space[kind], certain])))
            self._space[kind] = []
        if space := text[len(certain) :]:
            self._space[kind].append(space)
