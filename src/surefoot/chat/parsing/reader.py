"""Reads a text that is still arriving.

Each step is a generator that yields while it needs more text. A parser made of such steps reads
like one over the whole text, and cannot tell how the text was split.
"""

import functools
import re
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from surefoot.chat.parsing.phrases import Phrase

_T = TypeVar("_T")
Reading = Generator[None, None, _T]
Sink = Callable[[str], None]


class MalformedError(Exception):
    """The text is not what the syntax calls for, or ends too soon."""


class Reader:
    def __init__(self) -> None:
        self.text = ""
        self.at = 0
        self.ended = False  # No more text will come.

    def add(self, more: str) -> None:
        # Python extends a string in place, without a copy, only if a local is its one reference.
        text, self.text = self.text, ""
        text += more
        self.text = text

    def peek(self) -> Reading[str]:
        """The next character, or nothing at the end."""
        while self.at == len(self.text) and not self.ended:
            yield
        return self.text[self.at : self.at + 1]

    def sees(self, *options: str) -> Reading[str]:
        """The first option that comes next, or nothing."""
        for option in options:
            while not self.ended and self._might_start(option, self.at):
                yield
            if self.text.startswith(option, self.at):
                return option
        return ""

    def take(self, *options: str) -> Reading[str]:
        found = yield from self.sees(*options)
        self.at += len(found)
        return found

    def take_spaced(self, *options: str) -> Reading[str]:
        """As `take`, after any white space. If no option follows, that stays unread too."""
        start = self.at
        yield from self.skip_space()
        if not (found := (yield from self.take(*options))):
            self.at = start
        return found

    def sees_spaced(self, *options: str) -> Reading[str]:
        start = self.at
        found = yield from self.take_spaced(*options)
        self.at = start
        return found

    def take_phrase(self, words: Phrase) -> Reading[bool]:
        """All of them, each after any white space, or none."""
        start = self.at
        for word in words:
            if not (yield from self.take_spaced(word)):
                self.at = start
                return False
        return True

    def take_any(self, phrases: Sequence[Phrase]) -> Reading[Phrase]:
        for phrase in phrases:
            if (yield from self.take_phrase(phrase)):
                return phrase
        return ()

    def take_run(self, characters: str, most: int) -> Reading[None]:
        for _ in range(most):
            if not (character := (yield from self.peek())) or character not in characters:
                return
            self.at += 1

    def expect(self, *options: str) -> Reading[str]:
        if not (found := (yield from self.take_spaced(*options))):
            raise MalformedError
        return found

    def skip_space(self) -> Reading[None]:
        while (yield from self.peek()) in (" ", "\n", "\t", "\r"):
            self.at += 1

    def until(self, *markers: str, sink: Sink | None = None) -> Reading[str]:
        """The text before the first marker, or all of it. `sink` gets it as it becomes certain."""
        start = self.at
        while not markers and not self.ended:  # Most replies, so it is kept short.
            self._advance(len(self.text), sink)
            yield
        while True:
            end = self._find(markers)
            found = end < len(self.text)
            unsure = end if self.ended else min(end, self._first_unsure(markers))
            self._advance(unsure, sink)
            if self.ended or (found and unsure == end):
                return self.text[start : self.at]
            yield

    def until_phrase(self, phrases: Sequence[Phrase], sink: Sink) -> Reading[Phrase]:
        """Gives the first that comes, or that the text ends within, and leaves it unread."""
        starts = tuple(dict.fromkeys(phrase[0] for phrase in phrases))
        while True:
            yield from self.until(*starts, sink=sink)
            if not (yield from self.peek()):
                raise MalformedError
            start = self.at
            for phrase in phrases:
                if (yield from self.take(phrase[0])):
                    is_whole = yield from self.take_phrase(phrase[1:])
                    is_found = is_whole or self._ends_within(phrase[1:])
                    self.at = start
                    if is_found:
                        return phrase
            self._advance(start + 1, sink)

    def enclosed(self, closer: str, sink: Sink | None = None) -> Reading[str]:
        """As `until`, but the closer must come, and is read too."""
        text = yield from self.until(closer, sink=sink)
        yield from self.expect(closer)
        return text

    def json_text(self, sink: Sink | None = None) -> Reading[str]:
        """The extent of a JSON object, array or string. Whether it is valid is not checked."""
        yield from self.skip_space()
        if not (yield from self.sees("{", "[", '"')):
            raise MalformedError
        start, depth, quoted, escaped = self.at, 0, False, False
        while (yield from self.peek()):
            for at in range(self.at, len(self.text)):
                character = self.text[at]
                if escaped:
                    escaped = False
                elif character == '"':
                    quoted = not quoted
                elif quoted:
                    escaped = character == "\\"
                else:
                    depth += (character in "{[") - (character in "}]")
                if not depth and not quoted:
                    self._advance(at + 1, sink)
                    return self.text[start : self.at]
            self._advance(len(self.text), sink)
        raise MalformedError

    def _advance(self, end: int, sink: Sink | None) -> None:
        text, self.at = self.text[self.at : end], end
        if text and sink:
            sink(text)

    def _ends_within(self, words: Phrase) -> bool:
        whole = "".join(words)
        is_near = self.ended and len(self.text) - self.at < 2 * len(whole)
        return is_near and whole.startswith(self.text[self.at :].strip())

    def _find(self, markers: tuple[str, ...]) -> int:
        """In one search, which unlike one for each marker never goes past the first."""
        found = _any_of(markers).search(self.text, self.at) if markers else None
        return found.start() if found else len(self.text)

    def _might_start(self, marker: str, at: int) -> bool:
        return len(self.text) - at < len(marker) and marker.startswith(self.text[at:])

    def _first_unsure(self, markers: tuple[str, ...]) -> int:
        end = len(self.text)
        for at in range(max(self.at, end - max(map(len, markers), default=0)), end):
            if any(self._might_start(marker, at) for marker in markers):
                return at
        return end


@functools.lru_cache(maxsize=256)
def _any_of(markers: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, markers)))
