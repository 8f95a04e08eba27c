"""The grammar of a custom tool, whose input is free text."""

import functools

from surefoot.errors import GrammarError
from surefoot.grammar import lark_parser
from surefoot.grammar.budget import Budget, check_length
from surefoot.grammar.compiling import CompilerPanicError
from surefoot.grammar.gbnf import nodes
from surefoot.grammar.gbnf.lark import rules_to_lark
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.json_strings import escaped
from surefoot.grammar.regexes.classes import RegexError


def input_grammar(
    syntax: str, definition: str, *, in_json_string: bool, closer: str = ""
) -> Grammar:
    """Matches the input, or a JSON string of it with both quotation marks, and then the `closer`.

    Unless the grammar is recursive, the input cannot hold the closer.
    """
    if syntax not in ("lark", "regex"):
        raise GrammarError(f"A grammar's syntax must be 'lark' or 'regex', not {syntax!r:.40}")
    if not isinstance(definition, str):
        raise GrammarError(f"A grammar's definition must be a str, not {type(definition).__name__}")
    check_length(definition)
    try:
        return _grammar(syntax, definition, in_json_string, closer)
    except RecursionError:
        raise GrammarError("The grammar is nested too deeply") from None


@functools.lru_cache(maxsize=8)  # An agent sends the same tools with every turn.
def _grammar(syntax: str, definition: str, in_json_string: bool, closer: str) -> Grammar:
    budget = Budget()
    rules = _read(syntax, definition, budget)
    _check_endings(rules, budget)
    if in_json_string:
        rules = {name: escaped(body) for name, body in rules.items()}
        rules[nodes.ROOT] = nodes.series(
            *nodes.literal('"'), rules[nodes.ROOT], *nodes.literal('"')
        )
    try:
        return Grammar.from_lark(rules_to_lark(rules, closer, choices_in_lexemes=True))
    except CompilerPanicError:
        return Grammar.from_lark(rules_to_lark(rules, closer, choices_in_lexemes=False))


def _read(syntax: str, definition: str, budget: Budget) -> nodes.Rules:
    if syntax == "lark":
        return lark_parser.parse(definition, budget)
    try:
        return {nodes.ROOT: lark_parser.parse_regex(definition, budget)}
    except RegexError as error:
        raise GrammarError(f"The regex {definition!r:.100} cannot be used: {error}") from None


def _check_endings(rules: nodes.Rules, budget: Budget) -> None:
    """A reply that entered a rule with no way out could never finish."""
    endless = dict(rules)

    def can_end(node: nodes.Node) -> bool:
        budget.spend(1)
        match node:
            case nodes.Characters(()):
                raise GrammarError("The grammar has a class that matches no character")
            case nodes.Reference(rule):
                return rule not in endless
        ends = list(map(can_end, nodes.children(node)))
        is_optional = isinstance(node, nodes.Repeat) and not node.least
        return is_optional or (any(ends) if isinstance(node, nodes.Choice) else all(ends))

    while endless:
        count = len(endless)
        # Rules mostly use those below them.
        for name, body in reversed(list(endless.items())):
            if can_end(body):
                del endless[name]
        if len(endless) == count:
            raise GrammarError(f"The grammar's rule {list(endless)[-1]} can never end")
