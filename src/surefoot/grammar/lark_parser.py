"""Reads a tool's grammar, in Lark's notation, into rules."""

import re
from typing import NoReturn

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.gbnf import nodes
from surefoot.grammar.gbnf.parser import fault_at
from surefoot.grammar.regexes import parser as regexes
from surefoot.grammar.regexes.classes import POSIX, RegexError

_BLANK = re.compile(r"(?:[^\S\n]|(?://|#)[^\n]*|\\[ \r]*\n)*")
_LINES = re.compile(r"(?:\s|(?://|#)[^\n]*)*")
_NAME = re.compile(r"[A-Za-z_](?:\w|-(?!>))*", re.ASCII)
_HEAD = re.compile(rf"[?!]{{0,2}}({_NAME.pattern})(?:\.-?[0-9]+)?[ \t]*:", re.ASCII)
_STRING = re.compile(r'"((?:\\.|[^"\\\n])*)"(i?)')
_RANGE = re.compile(r'"(\\?[^"]{1,9}|\\")"[ \t]*\.\.[ \t]*"(\\?[^"]{1,9}|\\")"')
_REGEX = re.compile(r"/((?:\\.|[^/\\])+)/([imsux]*)", re.DOTALL)
_COUNT = re.compile(r"[*+?]|\{[0-9]*,?[0-9]*\}|~[ \t]*([0-9]+)(?:[ \t]*\.\.[ \t]*([0-9]+))?")
_ALIAS = re.compile(rf"->[ \t]*({_NAME.pattern})", re.ASCII)
_IMPORT = re.compile(r"%import[ \t]+common(?:\.(\w+)|[ \t]*\(([\w\s,]+)\))")
_IGNORE = re.compile(r"%ignore\b")
_STRING_PART = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[nrtf\\\"/])|(.)")

_START = "start"
_IGNORED = "%ignore"  # No rule can have this name.

_EXPONENT = "[eE][+-]?[0-9]+"
_DECIMAL = r"([0-9]+\.[0-9]*|\.[0-9]+)"
_FLOAT = f"({_DECIMAL}({_EXPONENT})?|[0-9]+{_EXPONENT})"
_COMMON = {
    "DIGIT": "[0-9]", "HEXDIGIT": "[0-9a-fA-F]", "INT": "[0-9]+", "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL, "_EXP": _EXPONENT, "FLOAT": _FLOAT, "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"[0-9]+|{_FLOAT}", "SIGNED_NUMBER": f"[+-]?([0-9]+|{_FLOAT})",
    "ESCAPED_STRING": r'"([^"\\\n]|\\.)*"', "LCASE_LETTER": "[a-z]", "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]", "WORD": "[a-zA-Z]+", "CNAME": "[a-zA-Z_][a-zA-Z0-9_]*",
    "WS_INLINE": r"[ \t]+", "WS": r"[ \t\f\r\n]+", "CR": r"\r", "LF": r"\n",
    "NEWLINE": r"(\r?\n)+", "SH_COMMENT": "#.*", "CPP_COMMENT": "//.*", "SQL_COMMENT": "--.*",
    "C_COMMENT": r"/\*([^*]|\*+[^*/])*\*+/",
}  # fmt: skip


def parse(text: str, budget: Budget) -> nodes.Rules:
    """The rule `start` is reached from the root. No other name can be the root's."""
    return _Parser(text, budget).rules()


def parse_regex(source: str, budget: Budget) -> nodes.Node:
    """It must match the whole text. Raises RegexError if it is bad."""
    for part in regexes.PART.finditer(source):
        # Rust's engine reads these as operations on sets, and others as characters.
        if part["closed"] and re.search(r"&&\[|--\[", re.sub(rf"\\.|{POSIX}", "", part[0])):
            raise RegexError("operations on classes are not supported")
    return regexes.whole(regexes.parse(source, budget, wide=None))


class _Parser:
    def __init__(self, text: str, budget: Budget) -> None:
        self._text = text
        self._budget = budget
        self._at = 0
        self._bodies: nodes.Rules = {}
        self._ignored: list[nodes.Node] = []
        self._first_uses: dict[str, int] = {}
        self._terminals: set[nodes.Node] = set()

    def rules(self) -> nodes.Rules:
        while self._take(_LINES) and self._peek():
            self._statement()
            if self._peek() not in ("", "\n"):
                self._fail(f"unexpected {self._peek()!r}")
        for name, at in self._first_uses.items():
            if name not in self._bodies:
                self._fail(f"'{name}' is not defined", at)
        if _START not in self._bodies:
            raise GrammarError(f"The grammar has no rule named '{_START}', where it would start")
        root: nodes.Node = _reference(_START)
        bodies = self._bodies
        if self._ignored:
            bodies = {n: body if n.isupper() else self._spaced(body) for n, body in bodies.items()}
            bodies[_IGNORED] = nodes.Repeat(nodes.choice(*self._ignored), 0, None)
            root = nodes.series(_reference(_IGNORED), root)
        return {nodes.ROOT: root} | {_reference(name).rule: body for name, body in bodies.items()}

    def _spaced(self, node: nodes.Node) -> nodes.Node:
        if node in self._terminals:
            return nodes.series(node, _reference(_IGNORED))
        return nodes.with_children(node, self._spaced)

    def _statement(self) -> None:
        start = self._at
        if imported := self._take(_IMPORT):
            alias = self._take(_ALIAS)
            for name in re.findall(r"\w+", imported[1] or imported[2]):
                if name not in _COMMON:
                    self._fail(f"there is no common.{name}", start)
                self._bodies[alias[1] if alias else name] = self._regex(_COMMON[name], start)
        elif self._take(_IGNORE):
            self._ignored.append(self._alternatives())
        elif self._peek() == "%":
            self._fail("only `%import common` and `%ignore` are supported")
        else:
            head = self._take(_HEAD) or self._fail("expected a rule, as in `name: ...`")
            if head[1] in self._bodies:
                self._fail(f"'{head[1]}' is defined twice", start)
            self._bodies[head[1]] = self._alternatives()

    def _alternatives(self) -> nodes.Node:
        options = [self._series()]
        while True:
            end = self._at
            self._take(_LINES)
            if self._peek() != "|":
                self._at = end
                return nodes.choice(*options)
            self._at += 1
            options.append(self._series())

    def _series(self) -> nodes.Node:
        self._budget.spend(1)
        items = []
        while self._peek() not in ("", "\n", "|", ")", "]") and not self._take(_ALIAS):
            items.append(self._counted(self._item()))
        return nodes.series(*items)

    def _item(self) -> nodes.Node:
        self._budget.spend(4)
        start = self._at
        if closer := {"(": ")", "[": "]"}.get(self._peek()):
            self._at += 1
            self._take(_LINES)
            group = self._alternatives()
            self._take(_LINES)
            if self._peek() != closer:
                self._fail(f"this {self._text[start]!r} is never closed", start)
            self._at += 1
            return group if closer == ")" else nodes.Repeat(group, 0, 1)
        if name := self._take(_NAME):
            self._first_uses.setdefault(name[0], start)
            node: nodes.Node = _reference(name[0])
            if not name[0].isupper():
                return node
        elif ends := self._take(_RANGE):
            node = self._regex(f"[{_as_regex(ends[1])}-{_as_regex(ends[2])}]", start)
        elif string := self._take(_STRING):
            node = self._regex(f"(?{string[2]}:{_as_regex(string[1])})", start)
        elif found := self._take(_REGEX):
            node = self._regex(f"(?{found[2]}){found[1]}", start)
        else:
            self._fail(f"unexpected {self._peek()!r}")
        self._terminals.add(node := nodes.Series((node,)))
        return node

    def _counted(self, item: nodes.Node) -> nodes.Node:
        start = self._at
        if not (count := self._take(_COUNT)):
            return item
        mark = f"{{{count[1]},{count[2] or count[1]}}}" if count[1] else count[0]
        repeat = self._regex(f".{mark}", start)
        if not isinstance(repeat, nodes.Repeat):
            self._fail("expected a count, as in {2}, {2,} or {2,5}", start)
        return nodes.Repeat(item, repeat.least, repeat.most)

    def _regex(self, source: str, start: int) -> nodes.Node:
        try:
            return parse_regex(source, self._budget)
        except RegexError as error:
            self._fail(str(error), start)

    def _peek(self) -> str:
        """Moves past blanks and comments within the line. Empty at the end of the text."""
        if blank := _BLANK.match(self._text, self._at):
            self._at = blank.end()
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self._peek()
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _fail(self, fault: str, at: int | None = None) -> NoReturn:
        raise fault_at(self._text, self._at if at is None else at, fault) from None


def _reference(name: str) -> nodes.Reference:
    return nodes.Reference(f"'{name}'")


def _as_regex(string: str) -> str:
    """Of a string's inside, whose escapes mean the same in a regular expression."""
    return _STRING_PART.sub(lambda part: re.escape(part[1]) if part[1] else part[0], string)
