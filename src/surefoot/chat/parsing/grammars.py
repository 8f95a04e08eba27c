"""The grammars of a reply. No tool's schema makes one fail."""

import functools
from dataclasses import replace

from surefoot.chat.markers import Markers
from surefoot.chat.parsing.deltas import CallStart, Content, text_of
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.errors import GrammarError
from surefoot.grammar.grammar import Grammar
from surefoot.util.interrupts import reraise_interrupt


class Grammars:
    """One for each model. An agent sends the same tools at every turn."""

    def __init__(self, markers: Markers) -> None:
        self._markers = markers
        self._remembered = functools.lru_cache(maxsize=4)(self._fitting)

    def of_reply(self, syntax: Syntax, expected: Expected) -> Grammar | None:
        if not expected.is_held:
            return None
        if (grammar := self._remembered(syntax, expected)) is None:
            return expected.answer
        return replace(grammar, check=functools.partial(_check_reply, syntax, expected))

    def of_calls(self, syntax: Syntax, expected: Expected) -> Grammar | None:
        """For a reply that is free until it begins a call."""
        if expected.is_held or not expected.tools.callable:
            return None
        try:
            return self._remembered(syntax, Expected(expected.tools))
        except GrammarError:  # Even their names are too many.
            reraise_interrupt()
            return None

    def _fitting(self, syntax: Syntax, expected: Expected) -> Grammar | None:
        """If the schemas are too much for one grammar, the largest allow any arguments."""
        count = len(expected.tools.callable)
        for loose in sorted({0, min(1, count), count // 2} - {count}):
            try:
                return self._grammar(syntax, expected, loose)
            except GrammarError:
                reraise_interrupt()
        return self._grammar(syntax, expected, count)

    def _grammar(self, syntax: Syntax, expected: Expected, loose: int) -> Grammar | None:
        from surefoot.chat.parsing.lark import Lark

        # A model that is made to call may pad instead. Beside an answer, a call has the answer's
        # spacing, since the lexer cannot go back.
        lark = Lark(self._markers, holds_reply=expected.is_held, is_compact=expected.tools.required)
        expected = replace(expected, tools=expected.tools.loose(loose))
        rule = (syntax.reply_rule if expected.is_held else syntax.calls_rule)(lark, expected)
        return None if rule is None else lark.grammar(rule)


def _check_reply(syntax: Syntax, expected: Expected, text: str) -> None:
    """Reads it as the caller's parser does, so that what is judged is what is delivered."""
    parser = ReplyParser(syntax, expected)
    deltas = parser.feed(text) + parser.finish()
    if any(isinstance(delta, CallStart) for delta in deltas):
        return
    if expected.answer is None:
        raise GrammarError(f"The reply cannot be read as a call to a tool: {text!r:.300}")
    expected.answer.check_reply(text_of(deltas, Content))
