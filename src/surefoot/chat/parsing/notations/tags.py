"""Arguments that each have a tag. Strings are bare, so only the schema tells 42 from "42".

<parameter=city>
Oslo
</parameter>
</function>

A closing tag within a string is text, unless the next argument or the call's end follows it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.chat.parsing.lark import GAP, Lark, without
from surefoot.chat.parsing.notations.base import ArgumentNotation
from surefoot.chat.parsing.notations.json_text import dumped, escaped, loaded
from surefoot.chat.parsing.notations.literals import PYTHON_CONSTANTS, Literals, LiteralWriter
from surefoot.chat.parsing.phrases import Phrase
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.tools import schemas
from surefoot.chat.tools.choice import GrammarText, Tool
from surefoot.chat.tools.schemas import Schema, Search
from surefoot.grammar.budget import check_choices
from surefoot.grammar.rules import ANY_TEXT, either, quoted
from surefoot.grammar.schemas.any_order import Item, any_order
from surefoot.grammar.schemas.lark import any_of, further_key, text_conditions
from surefoot.grammar.schemas.shapes import Constant, Object, Text, Value
from surefoot.grammar.schemas.writer import further_members

_SPACE = r"/[ \t\r\n]*/"


@dataclass(frozen=True)
class Tags(ArgumentNotation):
    key_opener: str
    text_opener: Phrase  # Between a key and a string.
    other_openers: tuple[Phrase, ...]  # Just the same, unless the syntax gives types.
    closer: str
    end: str  # Follows the last argument.
    gaps: tuple[str, ...]  # The white space that the template puts after a closer.
    pad: tuple[str, str] = ("", "")  # The white space around a value.
    wrapper: tuple[str, str] | None = None  # Around some strings, as CDATA is.
    next_closer: Phrase = ()  # The word that follows `end`, if there is one.
    next_openers: Phrase = ()  # The words with which another call can begin.
    is_python: bool = False  # Lists and dicts are printed as Python does.

    @property
    def starts(self) -> Phrase:
        return self.end, self.key_opener

    @property
    def markup(self) -> Phrase:
        others = (word for opener in self.other_openers for word in opener)
        return self.key_opener, *self.text_opener, *others, self.closer, self.end

    @property
    def is_typed(self) -> bool:
        return self.text_opener not in self.other_openers

    def read(self, reader: Reader, reply: Reply, tool: Tool) -> Reading[None]:
        search = Search(root := tool.schema)
        forms = [(schemas.properties(form), form) for form in search.alternatives(root)]
        reply.arguments("{")
        separator = ""
        while (yield from reader.expect(*self.starts)) != self.end:
            openers = (self.text_opener, *self.other_openers)
            key = yield from reader.until(*(opener[0] for opener in openers), "\n")
            if not (opener := (yield from reader.take_any(openers))):
                raise MalformedError
            choices = _choices(key, forms, search)
            if self.is_typed:
                choices = [{"type": "string" if opener == self.text_opener else None}]
            reply.arguments(f"{separator}{dumped(key)}: ")
            yield from self._read_value(reader, reply, choices, search)
            separator = ", "
        reply.arguments("}")

    def rules(self, lark: Lark, tools: tuple[Tool, ...]) -> list[str]:
        writer = _TagWriter(lark, self)
        return [either(map(writer.arguments, tool.object_shapes)) for tool in tools]

    def _read_value(
        self, reader: Reader, reply: Reply, choices: list[Schema], search: Search
    ) -> Reading[None]:
        pad = self.pad
        if self.wrapper and (yield from reader.take(self.wrapper[0])):
            pad, choices = self.wrapper, [{"type": "string"}]
        else:
            yield from reader.take(pad[0])
        kinds, endings = {choice["type"] for choice in choices}, self._endings(pad[1])
        is_json = reply.is_enforced and "string" not in kinds and not self.is_python
        if kinds == {"string"}:
            reply.arguments('"')
            yield from reader.until_phrase(endings, lambda text: reply.arguments(escaped(text)))
            reply.arguments('"')
        elif is_json and (yield from reader.sees_spaced("{", "[")):
            yield from reader.json_text(reply.arguments)
        else:
            parts: list[str] = []
            yield from reader.until_phrase(endings, parts.append)
            reply.arguments(_typed("".join(parts), choices, search))
        yield from reader.take(pad[1])
        yield from reader.take_spaced(self.closer)

    def _endings(self, pad: str) -> list[Phrase]:
        """A value that is never closed ends too, or it would take in the next call's arguments."""
        closers = dict.fromkeys([pad + self.closer, self.closer])
        return [
            *((closer, start) for closer in closers for start in self.starts),
            *(("\n" + start,) for start in self.starts),
            *((self.end, word) for word in self.next_closer + self.next_openers),
        ]


def _choices(key: str, forms: Sequence[tuple[Schema, Schema]], search: Search) -> list[Schema]:
    """`forms` are the tool's alternatives, each after its properties."""
    parts = [
        listed.get(key, "patternProperties" in form or form.get("additionalProperties", not listed))
        for listed, form in forms
    ]
    return (search.alternatives({"anyOf": parts}) if parts else []) or search.alternatives(True)


def _typed(text: str, choices: list[Schema], search: Search) -> str:
    """Text that could be either is a string only if it fits no other choice. Text that is not JSON
    is a string whatever the choices, for the caller to judge."""
    try:
        value = _literal(text.strip())
        if all(choice["type"] != "string" for choice in choices):
            return dumped(value)
        fits = not isinstance(value, str) and search.admits(choices, value)
        return dumped(value if fits else text)
    except MalformedError:
        return dumped(text)


def _literal(text: str) -> object:
    """JSON, or what Python prints."""
    try:
        return loaded(PYTHON_CONSTANTS.get(text, text))
    except MalformedError:
        if not re.match(r"[\[{].*[\]}]$", text, re.DOTALL):
            raise
    reader, parts = Reader(), list[str]()
    reader.add(text)
    reader.ended = True
    next(Literals().read_value(reader, parts.append), None)
    return loaded("".join(parts) + text[reader.at :])


class _TagWriter:
    def __init__(self, lark: Lark, tags: Tags) -> None:
        self._lark, self._tags = lark, tags
        self._structures = LiteralWriter(lark, Literals()) if tags.is_python else lark.json_writer()
        self._more, self._end = (f"{GAP} {lark.literal(w)}" for w in (tags.key_opener, tags.end))
        self._known: dict[Value, tuple[str, str]] = {}

    def arguments(self, shape: Object) -> str:
        lark = self._lark
        listed = [
            Item(quoted(key), *self._rests(value), key in shape.required)
            for key, value in shape.listed.items()
            if value.choices
        ]
        further = [
            Item(further_key(lark, shape, pattern, r'/[^<>"\n]+/'), *self._rests(value))
            for pattern, value in further_members(shape)
        ]
        if not listed + further or shape.most == 0:
            return self._end
        some = f"{self._more} {any_order(lark, listed, further, shape.least, shape.most)}"
        return some if shape.required or shape.least else either([some, self._end])

    def _rests(self, value: Value) -> tuple[str, str]:
        """All that follows a key, before another and before the end."""
        if value not in self._known:
            more, end = map(either, zip(*self._choices(value), strict=True))
            self._known[value] = more, end
        return self._known[value]

    def _choices(self, value: Value) -> list[tuple[str, str]]:
        lark, tags = self._lark, self._tags
        texts, words, rest = [], [], Value(value.label)
        for shape in value.choices:
            if isinstance(shape, Text):
                texts.append(shape)
            elif isinstance(shape, Constant) and isinstance(shape.value, str):
                words.append(shape.value)
            else:
                rest.choices.append(shape)
        check_choices(len(texts))
        text_opener = lark.phrase(tags.text_opener, is_spaced=False)
        other_opener = either(lark.phrase(each, is_spaced=False) for each in tags.other_openers)
        endings = []
        for shape in texts:
            ways = self._text(shape)
            # The lexer cannot go back, so where any text will do, that is the only choice.
            if not isinstance(shape, GrammarText) and not text_conditions(lark, shape):
                endings, words = ways, []
                rest.choices = rest.choices if tags.is_typed else []
                break
            endings += ways
        if words:
            padded = any_of(lark, [word.join(tags.pad) or "\n" for word in words])
            endings.append(self._closed(f"{padded} {lark.literal(tags.closer)}"))
        choices = [(f"{text_opener} {more}", f"{text_opener} {end}") for more, end in endings]
        if rest.choices:
            constants = [each.value for each in rest.choices if isinstance(each, Constant)]
            python = [quoted(str(each)) for each in constants if isinstance(each, bool | None)]
            other = either([self._structures.write(rest), *python])
            closer = lark.literal(tags.closer)
            choices.append(self._closed(f"{other_opener} {GAP} {other} {GAP} {closer}"))
        return choices

    def _text(self, shape: Text) -> list[tuple[str, str]]:
        lark, tags = self._lark, self._tags
        start, closer = quoted(tags.pad[0]) if tags.pad[0] else "", tags.pad[1] + tags.closer
        if isinstance(shape, GrammarText):
            return [self._closed(f"{start} {lark.input(shape, closer)}")]
        limits = text_conditions(lark, shape)
        body = f"{start} ({' & '.join(limits)})" if limits else ANY_TEXT
        next_words = tags.next_closer + tags.next_openers
        unclosed = [f"({quoted(tags.end)} {_SPACE} {quoted(word)})" for word in next_words]
        on_new_line = [quoted("\n" + word) for word in (tags.key_opener, tags.end)]
        if not lark.is_text(f"{tags.closer} {tags.key_opener} {tags.end}"):
            excluded = without(either([*on_new_line, *unclosed]))
            padded = [f"({body} {quoted(tags.pad[1])})" if limits and tags.pad[1] else f"({body})"]
            return [self._closed(lark.ending_with(tags.closer, *padded, excluded))]

        # A closer as the template writes it commits the model early, while it can still be steered.
        shared = tags.end[0] if tags.end[0] == tags.key_opener[0] else ""
        usual = either(quoted(closer + gap + shared) for gap in tags.gaps)
        more, end = (
            f"({quoted(tags.closer)} {_SPACE} {quoted(word)} | {line})"
            for word, line in zip((tags.key_opener, tags.end), on_new_line, strict=True)
        )
        first_only = f"~({ANY_TEXT} {either([usual, more, end, *unclosed])} /(?s:.+)/)"

        def until(ending: str) -> str:
            return lark.terminal(f"({body} {ending}) & {first_only}")

        rests = (quoted(word[len(shared) :]) for word in (tags.key_opener, tags.end))
        ways = [(f"{until(usual)} {next(rests)}", f"{until(usual)} {next(rests)}")]
        any_end = either([end, *unclosed[: len(tags.next_closer)]])
        return ways if limits else [*ways, (until(more), until(any_end))]

    def _closed(self, value: str) -> tuple[str, str]:
        closed = self._lark.rule(value)
        return f"{closed} {self._more}", f"{closed} {self._end}"
