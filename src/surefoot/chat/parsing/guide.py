"""Follows a reply as it is generated, to hold each call to its grammar once it has begun."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from surefoot.chat.markers import Markers
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.errors import GrammarError
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.matching import Constraints, Matcher
from surefoot.util.interrupts import reraise_interrupt


@dataclass(frozen=True)
class Guidance:
    """One reply is read twice: by a guide as its tokens are chosen, and later for its events."""

    syntax: Syntax
    expected: Expected
    markers: Markers
    calls_grammar: Grammar | None  # For calls that the model is free not to make.
    enforced: set[int] = field(default_factory=set)  # Where those that it held begin.

    def parser(self) -> ReplyParser:
        enforcer = self.enforced.__contains__ if self.calls_grammar else None
        return ReplyParser(self.syntax, self.expected, enforcer)

    def guide(self, constraints: Constraints, end_tokens: Collection[int]) -> "ReplyGuide":
        return ReplyGuide(self, constraints, end_tokens)


class ReplyGuide:
    def __init__(
        self, guidance: Guidance, constraints: Constraints, end_tokens: Collection[int]
    ) -> None:
        self.matcher: Matcher | None = None
        self.is_over = False
        self._guidance = guidance
        grammar = guidance.calls_grammar
        # Compiled now, so that other replies do not wait for it in mid-step.
        self._fresh_matcher = grammar and constraints.matcher(grammar, end_tokens)
        enforcer = self._enforce if grammar else None
        self._parser = ReplyParser(guidance.syntax, guidance.expected, enforcer)

    @property
    def is_thinking(self) -> bool:
        return self._parser.reply.is_thinking

    def is_content(self, at: int) -> bool | None:
        return self._parser.reply.is_content(at)

    def accept(self, token: int) -> None:
        if self.matcher:
            with self._matching():
                self.matcher.accept(token)

    def push(self, text: str) -> None:
        self._parser.feed(text)
        reply = self._parser.reply
        if not reply.is_enforced:
            self.matcher = None
            self.is_over = reply.finished_calls > 0 and not reply.tools.parallel
        elif self.matcher:
            with self._matching():
                self.is_over = self.matcher.is_complete
                self.matcher.check_mask()

    def flush(self) -> None:
        self._parser.finish()

    @contextmanager
    def _matching(self) -> Iterator[None]:
        """A schema that proves too complex to follow must fail no request."""
        try:
            yield
        except GrammarError:
            reraise_interrupt()
            self.matcher = None

    def _enforce(self, start: int) -> bool:
        """The last token may have gone on with what no call has, and then it is none."""
        assert self._fresh_matcher
        opening = self._parser.reader.text[start:].lstrip()
        self.matcher = self._fresh_matcher.after(self._guidance.markers.split(opening))
        if self.matcher:
            self._guidance.enforced.add(start)
        return self.matcher is not None
