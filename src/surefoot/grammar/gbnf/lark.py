"""Writes a GBNF grammar in llguidance's Lark, with exactly the same language."""

import functools
from collections.abc import Callable

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.gbnf import nodes
from surefoot.grammar.gbnf.characters import in_regex
from surefoot.grammar.gbnf.lexemes import choose_lexemes
from surefoot.grammar.gbnf.loops import with_loops
from surefoot.grammar.gbnf.parser import parse
from surefoot.grammar.rules import ANY_TEXT, quoted

TokenFinder = Callable[[str], int]

_MORE = "/(?s:.+)/"


def to_lark(gbnf: str, find_token: TokenFinder, choices_in_lexemes: bool) -> str:
    try:
        return _Writer(*_analysed(gbnf, choices_in_lexemes), find_token).text()
    except RecursionError:
        raise GrammarError("The grammar is nested too deeply") from None


def rules_to_lark(rules: nodes.Rules, closer: str, *, choices_in_lexemes: bool) -> str:
    """For rules that name no token. What they match is followed by the `closer`."""
    root = nodes.Series((rules[nodes.ROOT], *nodes.literal(closer)))
    analysed = _with_lexemes(rules | {nodes.ROOT: root}, choices_in_lexemes, Budget())
    return _Writer(*analysed, int).text(closer)


@functools.lru_cache(maxsize=2)
def _analysed(gbnf: str, choices_in_lexemes: bool) -> tuple[nodes.Rules, set[nodes.Node]]:
    budget = Budget()
    return _with_lexemes(parse(gbnf, budget), choices_in_lexemes, budget)


def _with_lexemes(
    rules: nodes.Rules, choices_in_lexemes: bool, budget: Budget
) -> tuple[nodes.Rules, set[nodes.Node]]:
    rules = with_loops(rules)
    lexemes = choose_lexemes(rules, with_choices=choices_in_lexemes)
    _charge_for_copies(rules, lexemes, budget)
    return rules, lexemes


def _charge_for_copies(rules: nodes.Rules, lexemes: set[nodes.Node], budget: Budget) -> None:
    """To join two lexemes llguidance copies the first, so each rule can double another's size."""

    @functools.cache
    def length(node: nodes.Node) -> int:
        if isinstance(node, nodes.Reference):
            return length(rules[node.rule])
        lengths = [length(child) for child in nodes.children(node)]
        if not isinstance(node, nodes.Series):
            return max(lengths, default=1)
        budget.spend(sum(lengths[:-1]) // 16)
        return sum(lengths)

    # Innermost first, which keeps the recursion shallow.
    for body in rules.values():
        for node in reversed(list(nodes.descendants(body))):
            if node in lexemes:
                length(node)


class _Writer:
    """Gives every group a line of its own, since llguidance limits the depth of brackets."""

    def __init__(
        self, rules: nodes.Rules, lexemes: set[nodes.Node], find_token: TokenFinder
    ) -> None:
        self._rules = rules
        self._lexemes = lexemes
        self._find_token = find_token
        self._names: dict[tuple[nodes.Node, bool], str] = {}
        self._unwritten: list[tuple[nodes.Node, bool]] = []

    def text(self, closer: str = "") -> str:
        start = self._symbol(root := self._rules[nodes.ROOT], False)
        lines = [f"start: {start}"]
        if closer and root in self._lexemes:
            # Or the greedy lexer would take the closer, and all after it, for more of the text.
            lines = ["start: CLOSED", f"CLOSED: {start} & ~({ANY_TEXT} {quoted(closer)} {_MORE})"]
        while self._unwritten:
            entry = self._unwritten.pop()
            lines.append(f"{self._names[entry]}: {self._definition(*entry)}")
        return "\n".join(lines)

    def _symbol(self, node: nodes.Node, in_lexeme: bool) -> str:
        """Lark tells lexemes from rules by their capitals."""
        if isinstance(node, nodes.Characters):
            return f"/{in_regex(node.ranges)}/"
        entry = (node, in_lexeme or node in self._lexemes)
        if entry[1] and isinstance(node, nodes.Series):
            text = [item for item in node.items if isinstance(item, nodes.Characters)]
            if text and len(text) == len(node.items):
                return f"/{''.join(in_regex(item.ranges) for item in text)}/"
        if entry not in self._names:
            self._names[entry] = f"{'L' if entry[1] else 'r'}{len(self._names)}"
            self._unwritten.append(entry)
        return self._names[entry]

    def _definition(self, node: nodes.Node, in_lexeme: bool) -> str:
        match node:
            case nodes.Token(name, negated):
                token = name if isinstance(name, int) else self._find_token(name)
                return f"<[{'^' * negated}{token}]>"
            case nodes.Reference(rule):
                return self._symbol(self._rules[rule], in_lexeme)
            case nodes.Series(()) | nodes.Repeat(most=0):
                return '""'
            case nodes.Series(items):
                return " ".join(self._symbol(item, in_lexeme) for item in items)
            case nodes.Choice(items):
                return " | ".join(self._symbol(item, in_lexeme) for item in items)
            case nodes.Repeat(item, least, most):
                return f"{self._symbol(item, in_lexeme)}{{{least},{most or ''}}}"
        return self._symbol(node, in_lexeme)
