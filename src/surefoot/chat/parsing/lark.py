"""Builds grammars in llguidance's dialect of Lark. Each method gives an expression."""

from dataclasses import replace

from surefoot.chat.markers import Markers
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.rules import ANY_TEXT, LarkRules, quoted, repeated
from surefoot.grammar.schemas.lark import JsonInLark, Spacing
from surefoot.grammar.schemas.shapes import Value

# Bounded, since a model that is kept from saying what it wants would otherwise pad without end.
GAP = r"/[ \n]{1,4}/?"

_ONE_LINE = Spacing(" ")  # As calls are in training.


class Lark(LarkRules):
    def __init__(self, markers: Markers) -> None:
        super().__init__()
        self._markers = markers
        self._nested: dict[str, Grammar] = {}
        self._writers: dict[Spacing, JsonInLark] = {}

    def grammar(self, start: str) -> Grammar:
        grammar = Grammar.from_lark(self.text(start), self._nested)
        return replace(grammar, has_free_keys=self.has_free_keys)

    def nested(self, grammar: Grammar) -> str:
        self._nested[name := f"nested_{len(self._nested)}"] = grammar
        self.has_free_keys |= grammar.has_free_keys
        return name

    def json(self, value: Value, spacing: Spacing = _ONE_LINE) -> str:
        if spacing not in self._writers:
            self._writers[spacing] = JsonInLark(self, spacing)
        return self._writers[spacing].write(value)

    def marker(self, text: str) -> str:
        """To a grammar, only control tokens are something other than text."""
        token = self._markers.control_token(text)
        return quoted(text) if token is None else f"<[{token}]>"

    def ending_with(self, closer: str, *conditions: str) -> str:
        """Text that meets the conditions and does not hold the closer, and then the closer."""
        body = " & ".join([ANY_TEXT, *conditions, without(closer)])
        if self._markers.control_token(closer) is None:
            # As one terminal: the lexer is greedy, and would take the closer's start for text.
            return self.terminal(f"({body}) {quoted(closer)}")
        return f"{self.terminal(body)} {self.marker(closer)}"


def without(text: str) -> str:
    return f"~({ANY_TEXT} {quoted(text)} {ANY_TEXT})"


def series(item: str, separator: str, *, many: bool) -> str:
    return repeated(item, separator, 1, None if many else 1)
