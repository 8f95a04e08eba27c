"""A schema's regular expressions, for llguidance and for the check of a finished reply."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import regex

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.compiling import fault_in
from surefoot.util.interrupts import reraise_interrupt

_MOST_SECONDS = 1.0  # For one search. `regex` backtracks, so some would take for ever.
_DEEPEST = 100
_ANYTHING = "(?s:.*)"
_FLAGS = r"\(\?[a-zA-Z-]+\)"

_PART = re.compile(
    r"(?P<count>[*+?]|\{(?P<least>[0-9]{1,10})(?:,[0-9]*)?\})\??"
    rf"|{_FLAGS}"
    r"|(?P<open>\((?:\?[a-zA-Z-]*:|\?P?<\w+>)?)"
    r"|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]?|\\[pPxu]\{\w*\}|\\.|.",
    re.DOTALL,
)

# As Python's `re` has them, by which `jsonschema` judges. llguidance's are narrower.
_WIDE_CLASSES = {"d": r"\p{Nd}", "w": r"\p{L}\p{N}_", "s": r"\s\x1c-\x1f"}


@dataclass
class _Item:
    text: str  # A group's is its opening.
    branches: list[list["_Item"]] = field(default_factory=list)
    count: str = ""
    least: int = 1


class Pattern:
    def __init__(self, source: str, budget: Budget) -> None:
        self.source = source
        budget.spend(200 + 8 * len(source))
        self._branches = _parse(source)
        self.for_llguidance = _written(self._branches)
        # `regex` unrolls counts, and a Unicode class has hundreds of ranges.
        budget.spend(_unrolled(self._branches) + 500 * self.for_llguidance.lower().count(r"\p"))
        schema = {"type": "string", "pattern": self.for_llguidance}
        try:
            if fault := fault_in(json.dumps({"grammars": [{"json_schema": schema}]})):
                raise ValueError(fault)
            self._compiled = regex.compile(
                _PART.sub(_with_words_of_re, source), cache_pattern=False
            )
        except (ValueError, regex.error, RecursionError) as error:
            reraise_interrupt()
            raise _refusal(source, str(error).strip()) from None

    def is_in(self, text: str, budget: Budget) -> bool:
        started = time.thread_time()
        try:
            found = self._compiled.search(text, timeout=_MOST_SECONDS)
        except TimeoutError:
            reraise_interrupt()
            raise _refusal(self.source, "it backtracks too much to be checked") from None
        # Only a search that backtracks is slow enough to count, and many such must add up.
        seconds = time.thread_time() - started
        budget.spend(1 + (int(seconds * 200_000) if seconds > 0.001 else 0))
        return found is not None

    def in_lark(self) -> str:
        """A schema's pattern may match anywhere, and Lark's must match the whole."""
        from llguidance import regex_to_lark

        opened = _unanchored(_unanchored(self._branches, 0), -1)
        return f"/{regex_to_lark(_written(opened), 'dw')}/"


def involves_negation(atom: str) -> bool:
    """Only then does it matter that `\\d` and the like match more than ASCII."""
    return atom.startswith("[^") or any(letter in "DSW" for letter in re.findall(r"\\(.)", atom))


def _parse(source: str) -> list[list[_Item]]:
    groups = [_Item("", [[]])]
    for part in _PART.finditer(source):
        items = groups[-1].branches[-1]
        if part["count"] and items:
            items[-1].count += part[0]
            items[-1].least *= max(1, int(part["least"] or 1)) + (part["count"] == "+")
        elif part["open"]:
            groups.append(_Item(part[0], [[]]))
            items.append(groups[-1])
            if len(groups) > _DEEPEST:
                raise _refusal(source, f"its groups are nested more than {_DEEPEST} deep")
        elif part[0] == ")" and len(groups) > 1:
            groups.pop()
        elif part[0] == "|":
            groups[-1].branches.append([])
        else:
            items.append(_Item(_widened(part[0]) if involves_negation(part[0]) else part[0]))
    return groups[0].branches


def _widened(atom: str) -> str:
    def wide(escape: re.Match[str]) -> str:
        members = _WIDE_CLASSES.get(escape[1].lower())
        return f"[{'^' * escape[1].isupper()}{members}]" if members else escape[0]

    return re.sub(r"\\(.)", wide, atom)


def _with_words_of_re(part: re.Match[str]) -> str:
    """To `regex`, a combining mark is part of a word too."""
    if not part[0].startswith("["):
        return _widened(part[0])
    return re.sub(r"\\(.)", lambda each: _WIDE_CLASSES.get(each[1], each[0]), part[0])


def _written(branches: list[list[_Item]]) -> str:
    def parts(items: list[_Item]) -> Iterator[str]:
        for item in items:
            yield item.text + (_written(item.branches) + ")" if item.branches else "") + item.count

    return "|".join("".join(parts(items)) for items in branches)


def _unrolled(branches: list[list[_Item]]) -> int:
    return sum(item.least * (1 + _unrolled(item.branches)) for items in branches for item in items)


def _unanchored(branches: list[list[_Item]], end: int) -> list[list[_Item]]:
    """At the first or last item, drops an anchor, or else lets any text stand beside it."""
    anchors = ("$", r"\z") if end else ("^", r"\A")
    opened = []
    for branch in branches:
        flags = branch[:1] if branch and re.fullmatch(_FLAGS, branch[0].text) else []
        items = branch[len(flags) :]
        outer = items[end] if items else _Item("")
        if outer.text in anchors:
            del items[end]
        elif outer.branches and not outer.count:
            items[end] = _Item(outer.text, _unanchored(outer.branches, end))
        else:
            items.insert(len(items) if end else 0, _Item(_ANYTHING))
        opened.append(flags + items)
    return opened


def _refusal(source: str, fault: str) -> GrammarError:
    return GrammarError(f"The JSON schema's pattern {source!r:.100} cannot be used: {fault}")
