"""Reads a regular expression into nodes. It takes JavaScript's, Python's and Rust's spellings."""

import re
from dataclasses import dataclass, field

from surefoot.grammar.budget import Budget
from surefoot.grammar.gbnf import nodes
from surefoot.grammar.gbnf.characters import complement, each_of
from surefoot.grammar.regexes.classes import ESCAPE, POSIX, RegexError, characters

ANY_CHARACTER = nodes.Characters(complement([]))
ANY_TEXT = nodes.Repeat(ANY_CHARACTER, 0, None)

PART = re.compile(
    r"(?P<count>[*+?]"
    r"|\{(?=,?[0-9])(?P<least>[0-9]{0,20})(?:(?P<comma>,)(?P<most>[0-9]{0,20}))?\})"
    r"(?P<greed>[?+]?)"
    r"|\(\?(?P<flags>[a-zA-Z]*(?:-[a-zA-Z]+)?)(?P<scope>[:)])"
    r"|(?P<open>\((?:\?(?P<look><?[=!]|>)|\?P?<(?P<name>\w+)>|(?!\?)))"
    r"|(?P<again>\\[1-9][0-9]?|\\k<\w+>|\(\?P=\w+\))"
    r"|(?P<comment>\(\?#[^)]*\))"
    rf"|\[\^\](?![^\[]*\])|\[\^?\]?(?:{POSIX}|\\.|[^\]\\])*(?P<closed>\])?|{ESCAPE}|.",
    re.DOTALL,
)

_DEEPEST = 100
_LARGEST_COUNT = (1 << 31) - 2
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_NOT_A_LINE_BREAK = nodes.Characters(complement(each_of("\n")))


@dataclass
class _Group:
    flags: frozenset[str]
    wide: bool | None
    look: str = ""
    names: tuple[str, ...] = ()
    branches: list[list[nodes.Node]] = field(default_factory=lambda: [[]])


def parse(source: str, budget: Budget, *, wide: bool | None) -> nodes.Node:
    """`wide` is as for `characters`. Raises RegexError for a bad expression."""
    budget.spend(4 * len(source))
    return _Parser(budget, wide).read(source)


def whole(node: nodes.Node, *, at_start: bool = True, at_end: bool = True) -> nodes.Node:
    """To match all of a text, which makes outer anchors idle. Raises RegexError for any other
    assertion."""
    match node:
        case nodes.Assertion(kind):
            if (kind == "start" and at_start) or (kind == "end" and at_end):
                return nodes.series()
            raise RegexError("it has a look-around, a back-reference or an anchor within it")
        case nodes.Series(items):
            last = len(items) - 1
            return nodes.series(
                *(
                    whole(item, at_start=at_start and at == 0, at_end=at_end and at == last)
                    for at, item in enumerate(items)
                )
            )
        case nodes.Choice(items):
            return nodes.choice(*(whole(each, at_start=at_start, at_end=at_end) for each in items))
        case nodes.Repeat(item, least, most):
            once = most == 1
            inner = whole(item, at_start=at_start and once, at_end=at_end and once)
            return nodes.Repeat(inner, least, most)
    return node


class _Parser:
    def __init__(self, budget: Budget, wide: bool | None) -> None:
        self._budget = budget
        self._groups = [_Group(frozenset(), wide)]
        self._opened = 0
        self._captured: dict[str, nodes.Node] = {}

    def read(self, source: str) -> nodes.Node:
        at, may_count = 0, False
        while part := PART.match(source, at):
            at, group = part.end(), self._groups[-1]
            if "x" in group.flags and part[0] == "#":
                at = source.find("\n", at) + 1 or len(source)
            elif part["comment"] or ("x" in group.flags and part[0].isspace()):
                continue
            elif part["count"]:
                if not may_count:
                    raise RegexError(f"{part[0]} has nothing to repeat")
                group.branches[-1].append(_counted(group.branches[-1].pop(), part))
                may_count = False
            else:
                may_count = self._add(part, group)
        if self._groups[1:]:
            raise RegexError("a '(' is never closed")
        return self._close()

    def _add(self, part: re.Match[str], group: _Group) -> bool:
        """Whether it ends an item."""
        if part["scope"]:
            on, _, off = part["flags"].partition("-")
            if unknown := set(on + off) - set("imsux"):
                raise RegexError(f"unknown flag {min(unknown)}")
            flags = (group.flags | set(on)) - set(off)
            if part["scope"] == ")":
                group.flags = flags
            else:
                self._open(_Group(flags, group.wide))
        elif look := part["look"]:
            wide = group.wide if group.wide is None else group.wide != look.endswith("!")
            self._open(_Group(group.flags, wide, look))
        elif part["open"]:
            self._opened += 1
            self._open(_Group(group.flags, group.wide, names=(str(self._opened), part["name"])))
        elif part[0] == "|":
            group.branches.append([])
        elif part[0] == ")" and self._groups[1:]:
            node = self._close()
            self._groups[-1].branches[-1].append(node)
            return True
        else:
            group.branches[-1].append(self._item(part, group))
            return True
        return False

    def _open(self, group: _Group) -> None:
        self._groups.append(group)
        if len(self._groups) > _DEEPEST:
            raise RegexError(f"its groups are nested more than {_DEEPEST} deep")

    def _close(self) -> nodes.Node:
        group = self._groups.pop()
        node = nodes.choice(*(nodes.series(*items) for items in group.branches))
        self._captured |= dict.fromkeys(group.names, node)
        if group.look in ("", ">"):
            return nodes.Assertion("other", node) if group.look else node
        is_behind, negated = group.look.startswith("<"), group.look.endswith("!")
        return nodes.Assertion("behind" if is_behind else "ahead", node, negated)

    def _item(self, part: re.Match[str], group: _Group) -> nodes.Node:
        text = part[0]
        if part["again"]:
            name = re.findall(r"\w+", text)[-1]
            return nodes.Assertion("again", self._captured.get(name, ANY_TEXT))
        # A line's edge may be the text's, but need not be.
        if text in (r"\b", r"\B") or (text in ("^", "$") and "m" in group.flags and group.wide):
            return nodes.Assertion("other", nodes.series())
        if text in ("^", r"\A", "$", r"\z", r"\Z"):
            return nodes.Assertion("start" if text in ("^", r"\A") else "end", nodes.series())
        if text in (".", "[^]"):
            return _NOT_A_LINE_BREAK if text == "." and "s" not in group.flags else ANY_CHARACTER
        if text in ("(", ")", "\\") or (text[0] == "[" and not part["closed"]):
            raise RegexError(f"unexpected {text[0]!r} at character {part.start() + 1}")
        ranges = characters(text, self._budget, wide=group.wide, any_case="i" in group.flags)
        return nodes.Characters(ranges)


def _counted(item: nodes.Node, part: re.Match[str]) -> nodes.Node:
    least: int
    most: int | None
    if part["count"] in _COUNTS:
        least, most = _COUNTS[part["count"]]
    else:
        least = int(part["least"] or 0)
        most = int(part["most"]) if part["most"] else None if part["comma"] else least
    if not least <= (least if most is None else most) <= _LARGEST_COUNT:
        raise RegexError(f"the count {part['count']:.30} runs backwards or is too large")
    repeat = nodes.Repeat(item, least, most)
    return nodes.Assertion("other", repeat) if part["greed"] == "+" else repeat
