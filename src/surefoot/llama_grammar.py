"""Grammars that a reply must follow, under llama-cpp-python's names."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from surefoot.errors import GrammarError
from surefoot.grammar.gbnf.json_rules import JSON_RULES, rules_as_text
from surefoot.grammar.grammar import Grammar
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.text_files import cause_of, read_text

__all__ = ["JSON_ARR_GBNF", "JSON_GBNF", "LIST_GBNF", "LlamaGrammar", "json_schema_to_gbnf"]

# Any JSON object.
JSON_GBNF = rules_as_text({"root": "object"} | JSON_RULES)

# A JSON array with a line for each item, so that `stop` can end it between items.
JSON_ARR_GBNF = rules_as_text(
    {"root": r'"[\n" indent (value gap (",\n" indent value gap)*)? "]"', "indent": r"[ \t]{0,32}"}
    | JSON_RULES
)

# A Markdown list of one-line items.
LIST_GBNF = rules_as_text({"root": r'("- " [^\n-\r\x85\u2028\u2029]+ "\n")+'})


class LlamaGrammar:
    """A checked grammar. It holds no state, so any number of calls and models can share it.

    `verbose` is accepted everywhere and does nothing.
    """

    def __init__(self, *, _grammar: str) -> None:
        self.__setstate__({"gbnf": _grammar})

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what the grammar was made from, since what that compiles to may change."""
        return self._source

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._source = source = state["_grammar"].source() if "_grammar" in state else state
        self.compiled = (
            Grammar.from_gbnf(source["gbnf"])
            if "gbnf" in source
            else Grammar.from_json_schema(source["schema"])
        )

    @classmethod
    def from_string(cls, grammar: str, verbose: bool = True) -> "LlamaGrammar":
        """From GBNF, starting at the rule `root`."""
        return cls(_grammar=grammar)

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], verbose: bool = True) -> "LlamaGrammar":
        """From a file of GBNF in UTF-8 or UTF-16."""
        try:
            return cls.from_string(read_text(file))
        except (OSError, ValueError) as error:
            reraise_interrupt()
            cause = error if isinstance(error, GrammarError) else cause_of(error)
            raise GrammarError(f"Cannot load the grammar file {file}: {cause}") from None

    @classmethod
    def from_json_schema(
        cls, json_schema: str | Mapping[str, Any], verbose: bool = True
    ) -> "LlamaGrammar":
        from surefoot.grammar.schemas.document import schema_text

        grammar = cls.__new__(cls)
        grammar.__setstate__({"schema": schema_text(json_schema)})
        return grammar


def json_schema_to_gbnf(
    schema: str | Mapping[str, Any], prop_order: Sequence[str] | None = None
) -> str:
    """GBNF whose every text fits the schema. Properties named in `prop_order` come first.

    `LlamaGrammar.from_json_schema` is faster, and enforces more keywords.
    """
    from surefoot.grammar.schemas.document import Document
    from surefoot.grammar.schemas.gbnf import schema_as_gbnf

    document = Document(schema)
    document.warn_of_unknown_formats()
    return schema_as_gbnf(document, prop_order or ())
