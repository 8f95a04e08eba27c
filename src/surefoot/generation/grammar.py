"""What a reply must look like, as plain data that does not depend on any model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from surefoot.errors import GrammarError
from surefoot.generation import schemas
from surefoot.generation.gbnf.lark import TokenFinder, to_lark

if TYPE_CHECKING:
    from llguidance import LLParserLimits

_TITLES = {"gbnf": "grammar", "lark": "grammar", "json": "JSON schema"}


@dataclass(frozen=True)
class Grammar:
    """Made by the class methods, which raise `GrammarError` for anything they cannot enforce."""

    notation: Literal["gbnf", "lark", "json"]
    text: str
    nested: tuple[tuple[str, "Grammar"], ...] = ()

    @classmethod
    def from_gbnf(cls, text: str) -> "Grammar":
        return cls("gbnf", _checked_text(text))._checked()

    @classmethod
    def from_lark(cls, text: str, nested: Mapping[str, "Grammar"] | None = None) -> "Grammar":
        """Each of `nested` becomes a rule, whose name must be in lower case:

            Grammar.from_lark('start: /(?s:.*)/ <[7]> answer', {"answer": Grammar.json_object()})

        Lark's lexemes are greedy, so what precedes a nested grammar must not match its start.
        """
        return cls("lark", _checked_text(text), tuple((nested or {}).items()))._checked()

    @classmethod
    def from_json_schema(cls, schema: Mapping[str, Any] | str | bool) -> "Grammar":
        schema = schemas.with_bounded_whitespace(schemas.read_schema(schema))
        # Checked as given, because closing objects could hide that a oneOf's branches overlap.
        as_given = cls("json", json.dumps(schema))._checked()
        schemas.close_objects(schema)
        closed = cls("json", json.dumps(schema))
        return as_given if closed == as_given or closed._fault() else closed

    @classmethod
    def json_object(cls) -> "Grammar":
        return cls.from_json_schema({"type": "object"})

    def compiled(self, find_token: TokenFinder) -> str:
        """For llguidance. `find_token` gives the id of a token that GBNF names by its text."""
        # Forcing would leave a single token wherever the text is fixed, whatever the model prefers
        # or `logit_bias` bans, and would call back into Python from Rust.
        lark = self._lark(find_token) + '\n%llguidance {"no_forcing": true}'
        return json.dumps({"grammars": [{"lark_grammar": lark}]})

    def refusal(self, fault: str) -> GrammarError:
        return GrammarError(f"The {_TITLES[self.notation]} cannot be used: {fault.strip()}")

    def _lark(self, find_token: TokenFinder) -> str:
        if self.notation == "gbnf":
            return to_lark(self.text, find_token)
        if self.notation == "json":
            return f"start: %json {self.text}"
        rules = (f"{name}: {inner._inline(find_token)}" for name, inner in self.nested)
        return "\n".join([self.text, *rules])

    def _inline(self, find_token: TokenFinder) -> str:
        if self.notation == "json":
            return f"%json {self.text}"
        return f"%lark {{\n{self._lark(find_token)}\n}}"

    def _checked(self) -> "Grammar":
        if fault := self._fault():
            raise self.refusal(fault)
        return self

    def _fault(self) -> str:
        from llguidance import LLMatcher

        if self.notation == "json":
            # On its own, so that a message does not point into Lark that the user never wrote.
            source = f'{{"grammars": [{{"json_schema": {self.text}}}]}}'
        else:
            source = self.compiled(lambda _: 0)
        try:
            failed, messages = LLMatcher.validate_grammar_with_warnings(source, limits=limits())
        except ValueError as error:
            return str(error)
        return messages[0] if failed else ""


def limits() -> "LLParserLimits":
    """llguidance's defaults protect a shared server's latency. Here a slow answer beats none."""
    from llguidance import LLParserLimits

    return LLParserLimits(
        max_items_in_row=50_000,
        initial_lexer_fuel=20_000_000,
        step_lexer_fuel=10_000_000,
        step_max_items=20_000_000,
        verbose_errors=False,
    )


def _checked_text(text: str) -> str:
    if not isinstance(text, str):
        raise GrammarError(f"A grammar must be a str, not {type(text).__name__}")
    return text.removeprefix("\ufeff")
