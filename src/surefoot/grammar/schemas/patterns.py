"""A schema's regular expressions, for a grammar and for the check of a finished reply."""

import re
import time

import regex

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.gbnf import nodes
from surefoot.grammar.regexes import parser
from surefoot.grammar.regexes.classes import ESCAPE, RegexError, code_of
from surefoot.grammar.regexes.terminals import Terminals
from surefoot.grammar.rules import LarkRules
from surefoot.util.interrupts import reraise_interrupt

_MOST_SECONDS = 1.0  # For one search. `regex` backtracks, so some would take for ever.
_MOST_SIMPLE_GROUPS = 50

# As Python's `re` has them, by which `jsonschema` judges. To `regex`, a mark is part of a word too.
_CLASSES_OF_RE = {"d": r"\p{Nd}", "w": r"\p{L}\p{N}_", "s": r"\s\x1c-\x1f"}


class Pattern:
    """It may match anywhere in a text."""

    def __init__(self, source: str, budget: Budget) -> None:
        self.source = source
        budget.spend(50 + 4 * len(source))
        try:
            self._narrow = parser.parse(source, budget, wide=False)
            budget.spend(_unrolled(self._narrow))  # As `regex` does with counts.
            self._compiled = regex.compile(parser.PART.sub(_for_regex, source), cache_pattern=False)
        except (RegexError, regex.error, RecursionError) as error:
            reraise_interrupt()
            raise self.refusal(error) from None

    @property
    def is_simple(self) -> bool:
        """Some text surely matches it, and llguidance can surely read it."""
        try:
            parts = nodes.descendants(parser.whole(self._narrow))
        except RegexError:
            return False
        has_characters = all(each.ranges for each in parts if isinstance(each, nodes.Characters))
        return has_characters and self.source.count("(") <= _MOST_SIMPLE_GROUPS

    def is_in(self, text: str, budget: Budget) -> bool:
        started = time.thread_time()
        try:
            found = self._compiled.search(text, timeout=_MOST_SECONDS)
        except TimeoutError:
            reraise_interrupt()
            raise self.refusal("it backtracks too much to be checked") from None
        # Only a search that backtracks is slow enough to count, and many such must add up.
        seconds = time.thread_time() - started
        budget.spend(1 + (int(seconds * 200_000) if seconds > 0.001 else 0))
        return found is not None

    def in_lark(self, rules: LarkRules, *, in_json: bool, negated: bool = False) -> str:
        """A terminal for the texts that have it or, if negated, lack it."""
        node = parser.parse(self.source, rules.budget, wide=True) if negated else self._narrow
        return Terminals(rules, in_json=in_json).holding(node, negated=negated)

    def as_whole(self) -> nodes.Node:
        """For all of a text. Raises for any assertion but the anchors at its ends."""
        try:
            return parser.whole(self._narrow)
        except RegexError as error:
            raise self.refusal(error) from None

    def refusal(self, fault: object) -> GrammarError:
        return GrammarError(
            f"The JSON schema's pattern {self.source!r:.100} cannot be used: {fault}"
        )


def _for_regex(part: re.Match[str]) -> str:
    """With JavaScript's own spellings translated."""
    text = part[0]
    if text.startswith(r"\k<"):
        return f"(?P={text[3:-1]})"
    if part["again"]:
        return text
    if text in ("[^]", r"\z"):
        return "(?s:.)" if text == "[^]" else r"\Z"

    def escape(found: re.Match[str]) -> str:
        letter = found[0][1]
        if members := _CLASSES_OF_RE.get(letter.lower()):
            if text[0] != "[":
                return f"[{'^' * letter.isupper()}{members}]"
            return members if letter.islower() else found[0]
        code = code_of(found[0])
        return found[0] if code is None else f"\\U{code:08x}"

    return re.sub(ESCAPE, escape, text)


def _unrolled(node: nodes.Node) -> int:
    if isinstance(node, nodes.Assertion):
        return 1 if node.kind == "again" else _unrolled(node.item)
    inside = 1 + sum(map(_unrolled, nodes.children(node)))
    return (
        inside * (node.least + (node.most != node.least))
        if isinstance(node, nodes.Repeat)
        else inside
    )
