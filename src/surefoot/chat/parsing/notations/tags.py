"""Arguments that each have a tag. Strings are bare, so only the schema tells 42 from "42".

<parameter=city>
Oslo
</parameter>
</function>

A closing tag within a string is text, unless the next argument or the call's end follows it.
A string that is never closed ends where only the syntax could go on.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from surefoot.chat.parsing.lark import Lark, without
from surefoot.chat.parsing.notations.base import ArgumentNotation
from surefoot.chat.parsing.notations.json_text import dumped, escaped, loaded
from surefoot.chat.parsing.notations.literals import PYTHON_CONSTANTS, Literals, LiteralWriter
from surefoot.chat.parsing.phrases import GAP, Phrase, is_markup
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.tools import schemas
from surefoot.chat.tools.choice import Tool
from surefoot.chat.tools.schemas import Schema, Search
from surefoot.chat.tools.shapes import GrammarText, object_shapes
from surefoot.grammar.budget import check_choices
from surefoot.grammar.rules import ANY_TEXT, either, quoted
from surefoot.grammar.schemas.any_order import Item, any_order
from surefoot.grammar.schemas.lark import any_of, further_key, text_conditions
from surefoot.grammar.schemas.shapes import Constant, Object, Text, Value
from surefoot.grammar.schemas.writer import further_members
from surefoot.scheduler.cache.sequence import common_prefix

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
    next_closer: str = ""  # The word that follows `end`, if there is one.
    leads: tuple[Phrase, ...] = ()  # With which another call can begin.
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

    @property
    def unclosed_ends(self) -> list[Phrase]:
        """The call's end, within a string that was never closed. `end` alone could be text."""
        if not self.next_closer:
            return [("\n" + self.end,)]
        return [
            (self.end, self.next_closer),
            *[("\n" + self.next_closer,)] * is_markup(self.next_closer),
        ]

    @property
    def next_calls(self) -> list[Phrase]:
        """Likewise. Read as text, they would give this call another's arguments."""
        after_end = [(self.end, *lead) for lead in self.leads]
        return after_end + [("\n" + lead[0], *lead[1:]) for lead in self.leads]

    def read(self, reader: Reader, reply: Reply, tool: Tool) -> Reading[None]:
        search = Search(root := tool.schema)
        forms = [(schemas.properties(form), form) for form in search.alternatives(root)]
        reply.arguments("{")
        separator = ""
        while (yield from reader.take_spaced(*self.starts)) == self.key_opener:
            openers = (self.text_opener, *self.other_openers)
            key = yield from reader.until(*(opener[0] for opener in openers), "\n")
            if not (opener := (yield from reader.take_any(openers))):
                raise MalformedError
            choices = _choices(key, forms, search)
            if self.is_typed:
                choices = [{"type": "string" if opener == self.text_opener else None}]
            reply.arguments(f"{separator}{dumped(key)}: ")
            if not (yield from self._read_value(reader, reply, choices, search)):
                yield from reader.take_spaced(self.end)
                reply.end_enforcement()
                break
            separator = ", "
        else:
            if not reader.text.endswith(self.end, 0, reader.at):
                raise MalformedError
        reply.arguments("}")

    def rules(self, lark: Lark, tools: tuple[Tool, ...]) -> list[str]:
        writer = _TagWriter(lark, self)
        return [either(map(writer.arguments, object_shapes(tool.arguments))) for tool in tools]

    def _read_value(
        self, reader: Reader, reply: Reply, choices: list[Schema], search: Search
    ) -> Reading[bool]:
        """Says whether the call goes on as it should."""
        pad, unclosed = self.pad, [*self.unclosed_ends, *self.next_calls]
        endings: list[Phrase] = [
            (closer, start)
            for closer in dict.fromkeys([pad[1] + self.closer, self.closer])
            for start in self.starts
        ]
        endings += ("\n" + self.key_opener,), *unclosed
        endings += ((pad[1] + first, *rest) for first, *rest in unclosed if first == self.end)
        if self.wrapper and (yield from reader.take(self.wrapper[0])):
            pad, choices = self.wrapper, [{"type": "string"}]
            endings = [(pad[1] + self.closer,)]
        else:
            yield from reader.take(pad[0])

        kinds, ending = {choice["type"] for choice in choices}, endings[0]
        is_json = reply.is_enforced and "string" not in kinds and not self.is_python
        if kinds == {"string"}:
            reply.arguments('"')
            ending = yield from reader.until_phrase(endings, lambda t: reply.arguments(escaped(t)))
            reply.arguments('"')
        elif is_json and (yield from reader.sees_spaced("{", "[")):
            yield from reader.json_text(reply.arguments)
        else:
            parts: list[str] = []
            ending = yield from reader.until_phrase(endings, parts.append)
            reply.arguments(_typed("".join(parts), choices, search))
        yield from reader.take(pad[1])
        yield from reader.take_spaced(self.closer)
        return ending[0].endswith((self.closer, self.key_opener))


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


class _Rests(NamedTuple):
    """Ways to write a value and what follows it: the start of another argument, or the end."""

    more: str
    end: str
    more_if_either: str = ""  # Also these, where both may follow.
    end_if_either: str = ""


class _TagWriter:
    def __init__(self, lark: Lark, tags: Tags) -> None:
        self._lark, self._tags = lark, tags
        self._structures = LiteralWriter(lark, Literals()) if tags.is_python else lark.json_writer
        self._more, self._end = (f"{GAP} {lark.literal(w)}" for w in (tags.key_opener, tags.end))
        self._known: dict[Value, Item] = {}

    def arguments(self, shape: Object) -> str:
        lark = self._lark
        listed = [
            self._item(value)._replace(start=quoted(key), is_required=key in shape.required)
            for key, value in shape.listed.items()
            if value.choices
        ]
        further = [
            self._item(value)._replace(start=further_key(lark, shape, pattern, r'/[^<>"\n]+/'))
            for pattern, value in further_members(shape)
        ]
        if not listed + further or shape.most == 0:
            return self._end
        some = f"{self._more} {any_order(lark, listed, further, shape.least, shape.most)}"
        return some if shape.required or shape.least else either([some, self._end])

    def _item(self, value: Value) -> Item:
        """With no key."""
        if value not in self._known:
            columns = zip(*self._choices(value), strict=True)
            more, end, *others = (either(filter(None, each)) for each in columns)
            either_way = None if "()" in others else (others[0], others[1])
            self._known[value] = Item("", more, end, either_way=either_way)
        return self._known[value]

    def _choices(self, value: Value) -> list[_Rests]:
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
        # The lexer cannot go back, so where any text will do, that is the only choice.
        if free := [
            s for s in texts if not (isinstance(s, GrammarText) or text_conditions(lark, s))
        ]:
            texts, words, rest.choices = free[:1], [], rest.choices if tags.is_typed else []

        strings = [way for shape in texts for way in self._text(shape)]
        if words:
            padded = any_of(lark, [word.join(tags.pad) or "\n" for word in words])
            strings.append(self._closed(f"{padded} {lark.literal(tags.closer)}"))
        opener = lark.phrase(tags.text_opener, is_spaced=False)
        choices = [_Rests(*(way and f"{opener} {way}" for way in ways)) for ways in strings]
        if rest.choices:
            opener = either(lark.phrase(each, is_spaced=False) for each in tags.other_openers)
            constants = [each.value for each in rest.choices if isinstance(each, Constant)]
            python = [quoted(str(each)) for each in constants if isinstance(each, bool | None)]
            other = either([self._structures.write(rest), *python])
            choices.append(
                self._closed(f"{opener} {GAP} {other} {GAP} {lark.literal(tags.closer)}")
            )
        return choices

    def _text(self, shape: Text) -> list[_Rests]:
        lark, tags = self._lark, self._tags
        start, end = (quoted(pad) if pad else "" for pad in tags.pad)
        if isinstance(shape, GrammarText):
            return [self._closed(f"{start} {lark.input(shape, tags.pad[1] + tags.closer)}")]
        limits = text_conditions(lark, shape)
        body = f"({start} ({' & '.join(limits)}) {end})" if limits else ANY_TEXT
        wrapped = []
        if tags.wrapper:
            opener, closer = quoted(tags.wrapper[0]), quoted(tags.wrapper[1] + tags.closer)
            inside = " & ".join([without(closer), *limits])
            wrapped.append(self._closed(lark.terminal(f"{opener} ({inside}) {closer}")))
            body = f"({body} & ~({opener} {ANY_TEXT}))"

        next_key = ("\n" + tags.key_opener,)
        # The reader ends a string at these. It can free a call of its grammar, but not a reply.
        unseen = [*tags.unclosed_ends, *tags.next_calls] if lark.holds_reply else []
        if limits or not lark.is_text(f"{tags.closer} {tags.key_opener} {tags.end}"):
            excluded = without(_any_phrase([next_key, *unseen]))
            return [*wrapped, self._closed(lark.ending_with(tags.closer, body, excluded))]

        more, last = [(tags.closer, tags.key_opener), next_key], [(tags.closer, tags.end)]
        first_only = f"~({ANY_TEXT} {_any_phrase(more + last + unseen)} /(?s:.+)/)"

        def until(endings: list[Phrase], *conditions: str) -> str:
            return lark.terminal(
                " & ".join([f"({body} {_any_phrase(endings)})", first_only, *conditions])
            )

        def not_towards(word: str) -> str:
            """Where that cannot follow, a model is stopped at its start. Later is too late."""
            start = word[: common_prefix(tags.key_opener, tags.end) + 1]
            return without(
                either(quoted(tags.pad[1] + tags.closer + gap + start) for gap in tags.gaps)
            )

        ends = last + tags.unclosed_ends
        steered = until(more, not_towards(tags.end)), until(ends, not_towards(tags.key_opener))
        return [*wrapped, _Rests(*steered, until(more), until(ends))]

    def _closed(self, value: str) -> _Rests:
        closed = self._lark.rule(value)
        return _Rests(f"{closed} {self._more}", f"{closed} {self._end}")


def _any_phrase(phrases: list[Phrase]) -> str:
    return either(f" {_SPACE} ".join(map(quoted, phrase)) for phrase in phrases)
