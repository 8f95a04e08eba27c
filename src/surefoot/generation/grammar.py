"""What a reply must look like, as plain data that does not depend on any model."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from surefoot.errors import GrammarError
from surefoot.generation import schemas
from surefoot.generation.compiling import CompilerPanicError, limits, run_compiler
from surefoot.generation.gbnf.lark import TokenFinder, to_lark

_TITLES = {"gbnf": "grammar", "lark": "grammar", "json": "JSON schema"}


@dataclass(frozen=True)
class Grammar:
    """Made by the class methods, which raise `GrammarError` for anything they cannot enforce."""

    notation: Literal["gbnf", "lark", "json"]
    text: str
    nested: tuple[tuple[str, "Grammar"], ...] = ()
    choices_in_lexemes: bool = True
    check: Callable[[str], None] | None = field(default=None, compare=False)

    @classmethod
    def from_gbnf(cls, text: str) -> "Grammar":
        try:
            return cls("gbnf", _checked_text(text))._checked()
        except CompilerPanicError:
            # A few overlapping alternatives trip llguidance's optimiser of regular expressions.
            return cls("gbnf", _checked_text(text), choices_in_lexemes=False)._checked()

    @classmethod
    def from_lark(cls, text: str, nested: Mapping[str, "Grammar"] | None = None) -> "Grammar":
        """Each of `nested` becomes a rule, whose name must be in lower case:

            Grammar.from_lark('start: /(?s:.*)/ <[7]> answer', {"answer": Grammar.json_object()})

        Lark's lexemes are greedy, so what precedes a nested grammar must not match its start.
        """
        return cls("lark", _checked_text(text), tuple((nested or {}).items()))._checked()

    @classmethod
    def from_json_schema(cls, schema: Mapping[str, Any] | str | bool) -> "Grammar":
        schema = schemas.read_schema(schema)
        schemas.drop_unknown_formats(schema)
        # Checked as given, because closing objects could hide that a oneOf's branches overlap.
        as_given = cls("json", json.dumps(schemas.with_options(schema)))._checked()
        schemas.check_constrains(schema)
        schemas.close_objects(schema)
        closed = cls("json", json.dumps(schemas.with_options(schema)))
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

    def check_reply(self, text: str) -> None:
        """Raises `GrammarError` if a finished reply breaks a rule that no grammar can state."""
        if self.check is not None:
            self.check(text)

    def refusal(self, fault: str) -> GrammarError:
        return GrammarError(f"The {_TITLES[self.notation]} cannot be used: {fault.strip()}")

    def _lark(self, find_token: TokenFinder) -> str:
        if self.notation == "gbnf":
            return to_lark(self.text, find_token, self.choices_in_lexemes)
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
        validate = functools.partial(LLMatcher.validate_grammar_with_warnings, limits=limits())
        try:
            failed, messages = run_compiler(validate, source)
        except GrammarError:
            raise
        except ValueError as error:
            return str(error)
        return messages[0] if failed else ""


def _checked_text(text: str) -> str:
    if not isinstance(text, str):
        raise GrammarError(f"A grammar must be a str, not {type(text).__name__}")
    return text.removeprefix("\ufeff")
