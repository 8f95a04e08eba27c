"""Grammars that a reply must follow, under llama-cpp-python's names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot.errors import GrammarError
from surefoot.generation.grammar import Grammar

__all__ = ["LlamaGrammar"]


class LlamaGrammar:
    """A checked grammar. It holds no state, so any number of calls and models can share it.

    `verbose` is accepted everywhere and does nothing.
    """

    def __init__(self, *, _grammar: Grammar | str) -> None:
        self._grammar = _grammar if isinstance(_grammar, Grammar) else Grammar.from_gbnf(_grammar)

    @classmethod
    def from_string(cls, grammar: str, verbose: bool = True) -> "LlamaGrammar":
        """From GBNF, starting at the rule `root`."""
        return cls(_grammar=Grammar.from_gbnf(grammar))

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], verbose: bool = True) -> "LlamaGrammar":
        """From a file of GBNF in UTF-8."""
        try:
            return cls.from_string(Path(file).read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise GrammarError(f"Cannot load the grammar file {file}: {error}") from None

    @classmethod
    def from_json_schema(
        cls, json_schema: str | Mapping[str, Any], verbose: bool = True
    ) -> "LlamaGrammar":
        return cls(_grammar=Grammar.from_json_schema(json_schema))
