"""Arguments that are like JSON, but with bare keys and other quotation marks:

{city:<|"|>Oslo<|"|>,days:2}
(city='Oslo', days=2)
"""

from dataclasses import dataclass
from typing import Any

from surefoot.chat.parsing.lark import Lark
from surefoot.chat.parsing.notations.base import ArgumentNotation
from surefoot.chat.parsing.notations.json_text import dumped, escaped, loaded
from surefoot.chat.parsing.phrases import Phrase
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading, Sink
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.tools.choice import Tool
from surefoot.chat.tools.shapes import GrammarText, object_shapes
from surefoot.grammar.rules import either, quoted
from surefoot.grammar.schemas.lark import any_of, further_key, number_rule, text_conditions
from surefoot.grammar.schemas.members import Notation
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.grammar.schemas.shapes import Number, Object, Text
from surefoot.grammar.schemas.writer import Brackets, Writer, further_members

PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}

_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_QUOTES = ('"', "'")
_AFTER_A_STRING = ",:)]}"
_ESCAPES = dict(zip("\\\"'/nrtbf", "\\\"'/\n\r\t\b\f", strict=True))
_HEX = "0123456789abcdefABCDEF"
_BARE_KEY = r"""/[^\s:={}()\[\],"'<]+/"""

# Well within Python's limit on recursion, which would strike wherever the caller's stack left it.
_DEEPEST = 128


@dataclass(frozen=True)
class Literals(ArgumentNotation):
    opener: str = "{"
    assign: str = ":"
    quote: str = ""  # A marker around strings. With one, keys are bare at every level.

    @property
    def starts(self) -> Phrase:
        return (self.opener,)

    @property
    def markup(self) -> Phrase:
        return (self.quote,)

    def read(self, reader: Reader, reply: Reply, tool: Tool) -> Reading[None]:
        yield from reader.expect(self.opener)
        yield from self._read_items(reader, reply.arguments, self.opener, self.assign, 0)

    def rules(self, lark: Lark, tools: tuple[Tool, ...]) -> list[str]:
        writer = LiteralWriter(lark, self)
        return [writer.arguments(object_shapes(tool.arguments)) for tool in tools]

    def read_value(self, reader: Reader, sink: Sink, depth: int = 0) -> Reading[None]:
        """Gives `sink` its JSON."""
        if depth > _DEEPEST:
            raise MalformedError
        if opener := (yield from reader.take_spaced("{", "[")):
            yield from self._read_items(reader, sink, opener, ":" * (opener == "{"), depth + 1)
        elif quote := (yield from reader.take_spaced(*self._quotes)):
            sink('"')
            yield from _read_string(reader, quote, lambda text: sink(escaped(text)))
            sink('"')
        else:
            text = (yield from reader.until(*",)]}")).strip()
            sink(dumped(loaded(PYTHON_CONSTANTS.get(text, text))))

    @property
    def _quotes(self) -> Phrase:
        return (self.quote, *_QUOTES) if self.quote else _QUOTES

    def _read_items(
        self, reader: Reader, sink: Sink, opener: str, assign: str, depth: int
    ) -> Reading[None]:
        """Of an object if there is an `assign`, and otherwise of an array."""
        closer, separator = _CLOSERS[opener], ""
        sink("{" if assign else "[")
        while not (yield from reader.take_spaced(closer)):
            key = dumped((yield from self._read_key(reader, assign))) + ": " if assign else ""
            if separator or key:
                sink(separator + key)
            yield from self.read_value(reader, sink, depth)
            if (yield from reader.expect(",", closer)) == closer:
                break
            separator = ", "
        sink("}" if assign else "]")

    def _read_key(self, reader: Reader, assign: str) -> Reading[str]:
        if quote := (yield from reader.take_spaced(*self._quotes)):
            key = yield from reader.enclosed(quote)
        elif not (key := (yield from reader.until(assign, "}", ")", "<")).strip()):
            raise MalformedError
        yield from reader.expect(assign)
        return key


def _read_string(reader: Reader, quote: str, sink: Sink) -> Reading[None]:
    """Templates escape nothing, so a quotation mark ends it only where a value can end."""
    if quote not in _QUOTES:
        yield from reader.enclosed(quote, sink)
        return
    while True:
        yield from reader.until(quote, "\\", sink=sink)
        if (yield from reader.take("\\")):
            sink((yield from _read_escape(reader)))
            continue
        yield from reader.expect(quote)
        start = reader.at
        yield from reader.skip_space()
        following, reader.at = (yield from reader.peek()), start
        if following in _AFTER_A_STRING:
            return
        sink(quote)


def _read_escape(reader: Reader) -> Reading[str]:
    """As in Python, an unknown one stays as it is."""
    start = reader.at
    if letter := (yield from reader.take(*_ESCAPES)):
        return _ESCAPES[letter]
    if (yield from reader.take("u")):
        yield from reader.take_run(_HEX, 4)
        if len(digits := reader.text[start + 1 : reader.at]) == 4:
            return chr(int(digits, 16))
    reader.at = start
    return "\\"


class LiteralWriter(Writer):
    takes_any_order = True

    def __init__(self, lark: Lark, notation: Literals) -> None:
        braces, brackets = Brackets('"{"', '"}"', '"}"'), Brackets('"["', '"]"', '"]"')
        super().__init__(lark, "/, ?/", braces, brackets)
        self._lark, self._notation = lark, notation
        self._quote = lark.literal(notation.quote)

    def arguments(self, shapes: list[Object]) -> str:
        opener, assign = self._notation.opener, self._notation.assign
        closer = quoted(_CLOSERS[opener])
        notation = Notation(lambda keys: self._bare_keys(keys, assign), self._comma, closer, closer)
        forms = []
        for shape in shapes:
            for value in filter(lambda value: value.choices, shape.listed.values()):
                self.write(value)
            further = [
                f"{self._bare_further_key(shape, pattern, assign)} {self.write(value)}"
                for pattern, value in further_members(shape)
            ]
            forms.append(self._member_rules(shape, further, notation))
        return f"{quoted(opener)} {either(forms)}"

    def _scalars(self, values: list[Any]) -> str:
        texts = [value for value in values if isinstance(value, str)]
        words = [dumped(value) for value in values if not isinstance(value, str)]
        words += [python for python, word in PYTHON_CONSTANTS.items() if word in words]
        words += [spelling for text in texts for spelling in (dumped(text), repr(text))]
        choices = [any_of(self._lark, words)]
        if self._quote and "" in texts:
            choices.append(f"{self._quote} {self._quote}")
        if self._quote and (texts := list(filter(None, texts))):
            choices.append(f"{self._quote} {any_of(self._lark, texts)} {self._quote}")
        return either(choices)

    def _text(self, shape: Text) -> str:
        lark, marker = self._lark, self._notation.quote
        if isinstance(shape, GrammarText):
            return f"{self._quote} {lark.input(shape, marker or None)}"
        conditions = text_conditions(lark, shape)
        choices = [lark.terminal(_quoted_text(quote, conditions)) for quote in _QUOTES]
        if marker:
            choices.append(f"{self._quote} {lark.ending_with(marker, *conditions)}")
        return either(choices)

    def _number(self, shape: Number) -> str:
        return number_rule(self._lark, shape)

    def _keys(self, keys: list[str]) -> str:
        return self._bare_keys(keys, ":") if self._quote else f'{self._scalars(keys)} ":" " "?'

    def _further_key(self, shape: Object, pattern: Pattern | None) -> str:
        if self._quote:
            return self._bare_further_key(shape, pattern, ":")
        key = further_key(self._lark, shape, pattern, r"""/[^"'\\\n]*/""")
        spellings = " | ".join(f"{quoted(quote)} {key} {quoted(quote)}" for quote in _QUOTES)
        return f'{self._lark.terminal(spellings)} ":" " "?'

    def _bare_keys(self, keys: list[str], assign: str) -> str:
        bare = [key for key in keys if _is_bare(key)]
        choices = [any_of(self._lark, bare)] if bare else []
        return f'{either([*choices, self._scalars(keys)])} {quoted(assign)} " "?'

    def _bare_further_key(self, shape: Object, pattern: Pattern | None, assign: str) -> str:
        return f'{further_key(self._lark, shape, pattern, _BARE_KEY)} {quoted(assign)} " "?'


def _quoted_text(quote: str, conditions: list[str]) -> str:
    """Those that `_read_string` reads to their end."""
    if conditions:
        inside = " & ".join([rf"/[^{quote}\\]*/", *conditions])
        return f"{quoted(quote)} ({inside}) {quoted(quote)}"
    inner_quotes, escape = rf"({quote}\s*)", r"\\(?s:.)"
    ordinary = rf"[^{quote}\\\s,:)\]}}]"
    inside = rf"[^{quote}\\]|{escape}|{inner_quotes}+({ordinary}|{escape})"
    return f"/{quote}({inside})*{inner_quotes}*{quote}/"


def _is_bare(key: str) -> bool:
    return bool(key) and key == key.strip() and not set(key) & set(":=})\"'<")
