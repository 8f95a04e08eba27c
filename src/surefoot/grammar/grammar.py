"""What a reply must look like, as plain data that does not depend on any model."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from surefoot.errors import GrammarError
from surefoot.grammar.budget import check_length, check_size
from surefoot.grammar.compiling import CompilerPanicError, fault_in
from surefoot.grammar.rules import LarkRules

if TYPE_CHECKING:  # Most replies have no grammar, so the writers are imported when one is made.
    from surefoot.grammar.gbnf.lark import TokenFinder
    from surefoot.grammar.schemas.document import Document
    from surefoot.grammar.sets import Sets

_TITLES = {"gbnf": "grammar", "lark": "grammar", "json": "JSON schema"}


@dataclass(frozen=True)
class Grammar:
    """Made by the class methods, which raise `GrammarError` for anything they cannot enforce."""

    notation: Literal["gbnf", "lark", "json"]
    text: str  # A JSON schema's is Lark.
    nested: tuple[tuple[str, "Grammar"], ...] = ()
    choices_in_lexemes: bool = True
    has_free_keys: bool = False  # It has a JSON object that could repeat a key, or a set.
    check: Callable[[str], None] | None = field(default=None, compare=False)
    sets: "Sets | None" = field(default=None, compare=False)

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
        inner = tuple((nested or {}).items())
        sets = next((grammar.sets for _, grammar in inner if grammar.sets), None)
        return cls("lark", _checked_text(text), inner, sets=sets)._checked()

    @classmethod
    def from_json_schema(cls, schema: Mapping[str, Any] | str | bool) -> "Grammar":
        from surefoot.grammar.schemas.document import schema_text

        grammar, document = cls._from_schema_text(schema_text(schema))
        document.warn_of_unknown_formats()
        return grammar

    @classmethod
    @functools.lru_cache(maxsize=2)  # The choices of one request have the same schema.
    def _from_schema_text(cls, text: str) -> tuple["Grammar", "Document"]:
        from surefoot.grammar.schemas.document import Document
        from surefoot.grammar.schemas.expansion import expand
        from surefoot.grammar.schemas.lark import JsonInLark, Spacing
        from surefoot.grammar.schemas.validation import check_json
        from surefoot.grammar.sets import Sets

        document, rules = Document(text), LarkRules()
        start = JsonInLark(rules, Spacing.of(document)).write(root := expand(document))
        check = functools.partial(check_json, document)
        sets = Sets(root) if rules.has_sets else None
        has_keys = rules.has_free_keys or rules.has_sets
        grammar = cls("json", rules.text(start), has_free_keys=has_keys, check=check, sets=sets)
        return grammar._checked(), document

    @classmethod
    def json_object(cls) -> "Grammar":
        return cls.from_json_schema({"type": "object"})

    def compiled(self, find_token: "TokenFinder") -> str:
        """For llguidance. `find_token` gives the id of a token that GBNF names by its text."""
        lark = self._lark(find_token)
        check_size(lark)
        # Forcing would leave a single token wherever the text is fixed, whatever the model prefers
        # or `logit_bias` bans, and would call back into Python from Rust.
        lark += '\n%llguidance {"no_forcing": true}'
        return json.dumps({"grammars": [{"lark_grammar": lark}]})

    def check_reply(self, text: str) -> None:
        """Raises `GrammarError` if a finished reply breaks a rule that no grammar can state."""
        if self.check is not None:
            self.check(text)

    def refusal(self, fault: str) -> GrammarError:
        cause = fault.partition("<backtrace>")[0].strip()
        return GrammarError(f"The {_TITLES[self.notation]} cannot be used: {cause}")

    def _lark(self, find_token: "TokenFinder") -> str:
        if self.notation == "gbnf":
            from surefoot.grammar.gbnf.lark import to_lark

            return to_lark(self.text, find_token, self.choices_in_lexemes)
        rules = (f"{name}: %lark {{\n{inner._lark(find_token)}\n}}" for name, inner in self.nested)
        return "\n".join([self.text, *rules])

    def _checked(self) -> "Grammar":
        if fault := fault_in(self.compiled(lambda _: 0)):
            raise self.refusal(fault)
        return self


def _checked_text(text: str) -> str:
    if not isinstance(text, str):
        raise GrammarError(f"A grammar must be a str, not {type(text).__name__}")
    check_length(text)
    return text.removeprefix("\ufeff")
