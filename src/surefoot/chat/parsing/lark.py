"""Builds grammars in llguidance's dialect of Lark. Each method gives an expression."""

from dataclasses import replace

from surefoot.chat.markers import Markers
from surefoot.chat.parsing.phrases import GAP, ID, INDEX, Phrase, need_space
from surefoot.chat.tools.shapes import GrammarText
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.inputs import input_grammar
from surefoot.grammar.rules import ANY_TEXT, LarkRules, quoted
from surefoot.grammar.schemas.lark import JsonInLark, Spacing
from surefoot.grammar.schemas.shapes import Text
from surefoot.util.lazy import lazy_property

_SLOT_RULES = {ID: "/[0-9A-Za-z_-]{1,64}/", INDEX: "/[0-9]{1,6}/"}


class Lark(LarkRules):
    def __init__(self, markers: Markers, *, holds_reply: bool, is_compact: bool) -> None:
        super().__init__()
        self._markers = markers
        self._nested: dict[str, Grammar] = {}
        self._spacing = Spacing(" ") if is_compact else Spacing()
        self.holds_reply = holds_reply  # Otherwise only calls, for as long as the reader says.

    def grammar(self, start: str) -> Grammar:
        grammar = Grammar.from_lark(self.text(start), self._nested)
        return replace(grammar, has_free_keys=self.has_free_keys)

    def nested(self, grammar: Grammar) -> str:
        self._nested[name := f"nested_{len(self._nested)}"] = grammar
        self.has_free_keys |= grammar.has_free_keys
        return name

    @lazy_property
    def json_writer(self) -> "JsonArguments":
        return JsonArguments(self, self._spacing)

    def literal(self, text: str) -> str:
        """To a grammar, only control tokens are something other than text."""
        parts = self._markers.split(text)
        return " ".join(quoted(part) if isinstance(part, str) else f"<[{part}]>" for part in parts)

    def phrase(self, words: Phrase, *, is_spaced: bool = True) -> str:
        """Unless it `is_spaced`, no white space comes before its first word."""
        rules = []
        for before, word in zip(("", *words), words, strict=False):
            gap = '" "' if need_space(before, word) else GAP * bool(before or is_spaced)
            rules.append(f"{gap} {_SLOT_RULES.get(word) or self.literal(word)}")
        return self.rule(" ".join(rules)) if rules else ""

    def is_text(self, text: str) -> bool:
        """Whether it holds no control token."""
        return all(isinstance(part, str) for part in self._markers.split(text))

    def ending_with(self, closer: str, *conditions: str) -> str:
        """Text that meets the conditions and does not hold the closer, and then the closer."""
        body = " & ".join([ANY_TEXT, *conditions, without(quoted(closer))])
        start, rest = self._text_start(closer)
        # As one terminal: the lexer is greedy, and would take the closer's start for text.
        return f"{self.terminal(f'({body}) {quoted(start)}' if start else body)} {rest}"

    def input(self, shape: GrammarText, closer: str | None = None) -> str:
        """A custom tool's, and then the closer. With none, it is a JSON string."""
        start, rest = self._text_start(closer or "")
        grammar = input_grammar(
            shape.syntax, shape.definition, in_json_string=closer is None, closer=start
        )
        return f"{self.nested(grammar)} {rest}"

    def _text_start(self, text: str) -> tuple[str, str]:
        """All before its first control token, and an expression for the rest."""
        start = first if isinstance(first := [*self._markers.split(text), ""][0], str) else ""
        return start, self.literal(text[len(start) :])


class JsonArguments(JsonInLark):
    # Models do not keep to a schema's order, and a grammar that did would lose arguments.
    takes_any_order = True
    _lark: Lark

    def envelope(self, members: list[str]) -> str:
        return f"{self._braces.open} {' '.join(members)} {self._braces.close}"

    def member(self, key: str, value: str, *, comma: int = 0) -> str:
        """With a comma before it for -1, and after it for 1."""
        commas = self._comma * (comma < 0), self._comma * (comma > 0)
        return f"{commas[0]} {self._keys([key])} {value} {commas[1]}"

    def _text(self, shape: Text) -> str:
        return self._lark.input(shape) if isinstance(shape, GrammarText) else super()._text(shape)


def without(pattern: str) -> str:
    return f"~({ANY_TEXT} {pattern} {ANY_TEXT})"
