"""Writes regular expressions as llguidance's terminals.

Its regular expressions have no assertions, but its terminals can be intersected and negated. So a
look-ahead is a condition on the rest of the text. Any assertion that cannot be written that way is
taken to hold, and the check of the finished reply judges it.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from surefoot.grammar.gbnf import nodes
from surefoot.grammar.gbnf.characters import Ranges, each_of, in_regex
from surefoot.grammar.json_strings import escaped
from surefoot.grammar.regexes.parser import ANY_CHARACTER, ANY_TEXT
from surefoot.grammar.rules import LarkRules

_EMPTY = '""'
_NOTHING = r"/[^\x00-\x{10ffff}]/"
_LAST_LINE_BREAK = nodes.Repeat(nodes.Characters(each_of("\n")), 0, 1)


class _Where(NamedTuple):
    is_negated: bool
    at_start: bool | None  # None if it may or may not be.


def as_regex(node: nodes.Node, in_json: bool = False) -> str:
    """For a node without assertions."""
    match node:
        case nodes.Characters(ranges):
            return _one_of(ranges, in_json)
        case nodes.Series(items):
            return "".join([as_regex(item, in_json) for item in items])
        case nodes.Choice(items):
            return f"(?:{'|'.join([as_regex(item, in_json) for item in items])})"
        case nodes.Repeat(item, least, most):
            inner = as_regex(item, in_json)
            inner = inner if isinstance(item, nodes.Characters | nodes.Choice) else f"(?:{inner})"
            return f"{inner}{{{least},{'' if most is None else most}}}"
    raise AssertionError(node)


@functools.lru_cache(maxsize=256)
def _one_of(ranges: Ranges, in_json: bool) -> str:
    if not in_json:
        return in_regex(ranges) if ranges else _NOTHING[1:-1]
    spellings = escaped(nodes.Characters(ranges))
    source = as_regex(spellings)
    return f"(?:{source})" if isinstance(spellings, nodes.Series) else source


class Terminals:
    """Each method gives an expression, for the text itself or for the inside of a JSON string."""

    def __init__(self, rules: LarkRules, *, in_json: bool) -> None:
        self._rules = rules
        self._in_json = in_json

    def any_text(self) -> str:
        return self._plain(ANY_TEXT)

    def holding(self, node: nodes.Node, *, negated: bool) -> str:
        """Texts in which the node matches somewhere or, if negated, nowhere."""
        branches = node.items if isinstance(node, nodes.Choice) else (node,)
        found = self._either([self._search(branch, negated) for branch in branches])
        return self._meeting(self.any_text(), found, negated=True) if negated else found

    def _search(self, branch: nodes.Node, is_negated: bool) -> str:
        items = list(_flat(branch))
        at_end = []
        while len(items) > 1 and _is(items[-1], "end") and _is(items[-2], "behind"):
            at_end.append(items.pop(-2))
        start = functools.partial(self._series, items, self.any_text())
        if items and _is(items[0], "start"):
            found = start(_Where(is_negated, at_start=True))
        elif any(_is(each, "start") for each in _with_looks(branch)):
            later = start(_Where(is_negated, at_start=False))
            some = nodes.Repeat(ANY_CHARACTER, 1, None)
            found = self._either([start(_Where(is_negated, True)), self._then(some, later)])
        else:
            found = self._then(ANY_TEXT, start(_Where(is_negated, None)))
        for look in at_end:
            assert isinstance(look, nodes.Assertion)
            ending = self._series([look.item], _EMPTY, _Where(is_negated != look.negated, None))
            found = self._meeting(found, self._then(ANY_TEXT, ending), negated=look.negated)
        return found

    def _series(self, given: Sequence[nodes.Node], rest: str, where: _Where) -> str:
        """The items, and then the `rest`. Built backwards, since a look-ahead is about the rest."""
        items = [each for item in given for each in _flat(item)]
        self._rules.budget.spend(len(items))
        reading = (at for at, item in enumerate(items) if not _is(item, "start", "ahead", "behind"))
        first = next(reading, len(items))
        later = where._replace(at_start=False if where.at_start is False else None)
        run: list[nodes.Node] = []
        for at, item in reversed(list(enumerate(items))):
            if not any(isinstance(each, nodes.Assertion) for each in nodes.descendants(item)):
                run.append(item)
                continue
            rest, run = self._then(nodes.series(*reversed(run)), rest), []
            is_last = at + 1 < len(items) and _is(items[at + 1], "end")
            rest = self._item(item, rest, where if at <= first else later, is_last=is_last)
        return self._then(nodes.series(*reversed(run)), rest)

    def _item(self, node: nodes.Node, rest: str, where: _Where, *, is_last: bool) -> str:
        match node:
            case nodes.Assertion("start") if where.at_start is not None:
                return rest if where.at_start else _NOTHING
            case nodes.Assertion("end"):
                # To Python, `$` also matches before a last line break.
                end = self._plain(_LAST_LINE_BREAK) if where.is_negated else _EMPTY
                return end if rest in (end, self.any_text()) else self._meeting(rest, end)
            case nodes.Assertion("ahead"):
                return self._looking(node, rest, where)
            case nodes.Choice(items):
                return self._either([self._series([each], rest, where) for each in items])
            case nodes.Repeat(item, 0, 1):
                return self._either([self._series([item], rest, where), rest])
            case nodes.Repeat(
                nodes.Series((nodes.Assertion("ahead", item, True), nodes.Characters() as each))
            ) if is_last:
                # The idiom for a text that never has something: `((?!something).)*$`.
                anywhere = nodes.Assertion("ahead", nodes.series(ANY_TEXT, item), negated=True)
                rest = self._then(nodes.Repeat(each, node.least, node.most), rest)
                return self._looking(anywhere, rest, where)
        return _NOTHING if where.is_negated else self._then(self._widened(node), rest)

    def _looking(self, look: nodes.Assertion, rest: str, where: _Where) -> str:
        within = where._replace(is_negated=where.is_negated != look.negated)
        seen = self._series([look.item], self.any_text(), within)
        return self._meeting(rest, seen, negated=look.negated)

    def _widened(self, node: nodes.Node) -> nodes.Node:
        """With each assertion taken to hold."""
        self._rules.budget.spend(1)
        if isinstance(node, nodes.Assertion):
            return self._widened(node.item) if _is(node, "again", "other") else nodes.series()
        return nodes.with_children(node, self._widened)

    def _plain(self, node: nodes.Node) -> str:
        source = as_regex(node, self._in_json)
        return self._rules.terminal(f"/{source}/") if source else _EMPTY

    def _then(self, node: nodes.Node, rest: str) -> str:
        if rest == _NOTHING or (first := self._plain(node)) == _EMPTY:
            return rest
        return first if rest == _EMPTY else self._rules.terminal(f"{first} {rest}")

    def _either(self, choices: list[str]) -> str:
        left = [choice for choice in dict.fromkeys(choices) if choice != _NOTHING] or [_NOTHING]
        return self._rules.terminal(" | ".join(left)) if left[1:] else left[0]

    def _meeting(self, text: str, condition: str, *, negated: bool = False) -> str:
        if _NOTHING in (text, condition):
            return text if negated else _NOTHING
        return self._rules.terminal(f"{text} & {'~' * negated}{condition}")


def _is(node: nodes.Node, *kinds: str) -> bool:
    return isinstance(node, nodes.Assertion) and node.kind in kinds


def _flat(node: nodes.Node) -> list[nodes.Node]:
    if isinstance(node, nodes.Series):
        return [each for item in node.items for each in _flat(item)]
    return [node]


def _with_looks(node: nodes.Node) -> list[nodes.Node]:
    """All within it, even within a look-ahead."""
    found = list(nodes.descendants(node))
    looks = [each for each in found if isinstance(each, nodes.Assertion) and each.kind == "ahead"]
    return found + [each for look in looks for each in _with_looks(look.item)]
