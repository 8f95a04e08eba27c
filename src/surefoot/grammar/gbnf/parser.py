"""Reads GBNF text into rules."""

import re
from typing import NoReturn

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.gbnf import nodes
from surefoot.grammar.gbnf.characters import LAST_CODE_POINT, SURROGATES, complement

_BLANK = re.compile(r"(?:\s|#[^\r\n]*)*")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_RULE_HEAD = re.compile(rf"({_NAME.pattern})\s*::=")
_BOUNDS = re.compile(r"\{\s*([0-9]{0,9})\s*(?:(,)\s*([0-9]{0,9})\s*)?\}")
_TOKEN = re.compile(r"(!?)(?:<\[([0-9]{1,9})\]>|(<[^\s>]+>))")
_HEX_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {mark: mark for mark in "\\\"[]-^/'"}
_OPERATORS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def parse(text: str, budget: Budget) -> nodes.Rules:
    return _Parser(text, budget).rules()


class _Parser:
    """A rule runs until the next `name ::=`, so it may be broken across lines anywhere."""

    def __init__(self, text: str, budget: Budget) -> None:
        self._spend = budget.spend
        self._single: dict[int, nodes.Characters] = {}
        self._text = text
        self._at = 0
        self._first_uses: dict[str, int] = {}

    def rules(self) -> nodes.Rules:
        rules: nodes.Rules = {}
        while self._peek():
            head = self._take(_RULE_HEAD) or self._fail("expected a rule, as in `name ::= ...`")
            # As in llama.cpp, a later definition replaces an earlier one.
            rules[head[1]] = self._alternatives()
        for name, at in self._first_uses.items():
            if name not in rules:
                self._fail(f"the rule '{name}' is not defined", at)
        if nodes.ROOT not in rules:
            raise GrammarError(
                f"The grammar has no rule named '{nodes.ROOT}', where it would start"
            )
        return rules

    def _alternatives(self) -> nodes.Node:
        options = [self._series()]
        while self._peek() == "|":
            self._at += 1
            options.append(self._series())
        return nodes.choice(*options)

    def _series(self) -> nodes.Node:
        self._spend(1)
        items = []
        while self._peek() not in ("", "|", ")") and not _RULE_HEAD.match(self._text, self._at):
            item = self._item()
            while bounds := self._bounds():
                self._spend(4)
                item = nodes.Repeat(item, *bounds)
            items.append(item)
        return nodes.series(*items)

    def _item(self) -> nodes.Node:
        self._spend(4)
        start = self._at
        if name := self._take(_NAME):
            self._first_uses.setdefault(name[0], start)
            return nodes.Reference(name[0])
        if token := self._take(_TOKEN):
            return nodes.Token(token[3] or int(token[2]), negated=bool(token[1]))
        self._at += 1
        match self._text[start]:
            case '"':
                return self._literal(start)
            case "[":
                return self._character_class(start)
            case ".":
                return nodes.Characters(complement([]))
            case "(":
                group = self._alternatives()
                if self._peek() != ")":
                    self._fail("this '(' is never closed", start)
                self._at += 1
                return group
        return self._fail(f"unexpected {self._text[start]!r}", start)

    def _bounds(self) -> tuple[int, int | None] | None:
        mark = self._peek()
        if mark in _OPERATORS:
            self._at += 1
            return _OPERATORS[mark]
        if mark != "{":
            return None
        start = self._at
        found = self._take(_BOUNDS)
        if not found or not (found[1] or found[3]):
            self._fail("expected a count, as in {2}, {2,} or {2,5}", start)
        least = int(found[1] or 0)
        most = int(found[3]) if found[3] else None if found[2] else least
        if most is not None and most < least:
            self._fail("the largest count is below the smallest", start)
        return least, most

    def _literal(self, start: int) -> nodes.Node:
        characters = []
        while not self._closes('"', start):
            code = self._character()
            if SURROGATES[0] <= code <= SURROGATES[1]:
                self._fail("a surrogate is not a character: write \\U and eight digits", start)
            characters.append(self._single.setdefault(code, nodes.Characters(((code, code),))))
        return nodes.series(*characters)

    def _character_class(self, start: int) -> nodes.Node:
        negated = self._text.startswith("^", self._at)
        self._at += negated
        ranges = []
        while not self._closes("]", start):
            low = high = self._character()
            ahead = self._text[self._at : self._at + 2]
            if ahead.startswith("-") and ahead not in ("-", "-]"):
                self._at += 1
                high = self._character()
            if high < low:
                self._fail(f"the range {chr(low)!r} to {chr(high)!r} runs backwards", start)
            ranges.append((low, high))
        others = complement(ranges)
        return nodes.Characters(
            (others if negated else complement(others))
            or self._fail("this class matches no character", start)
        )

    def _closes(self, closer: str, start: int) -> bool:
        if self._at == len(self._text):
            self._fail(f"this {self._text[start]!r} is never closed", start)
        closes = self._text[self._at] == closer
        self._at += closes
        return closes

    def _character(self) -> int:
        self._spend(1)
        start = self._at
        if escape := self._take(_HEX_ESCAPE):
            code = int(escape[0][2:], 16)
            return code if code <= LAST_CODE_POINT else self._fail("no such character", start)
        if self._text[start] != "\\":
            self._at += 1
            return ord(self._text[start])
        self._at += 2
        letter = self._text[start + 1 : start + 2]
        return ord(_ESCAPES.get(letter) or self._fail(f"unknown escape \\{letter}", start))

    def _peek(self) -> str:
        """Moves past blanks and comments. Empty at the end of the text."""
        self._take(_BLANK)
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _fail(self, fault: str, at: int | None = None) -> NoReturn:
        raise fault_at(self._text, self._at if at is None else at, fault)


def fault_at(text: str, at: int, fault: str) -> GrammarError:
    line = text.count("\n", 0, at) + 1
    column = at - text.rfind("\n", 0, at)
    excerpt = text[at : at + 40].partition("\n")[0].rstrip()
    return GrammarError(f"Line {line}, column {column} of the grammar: {fault}, at `{excerpt}`")
