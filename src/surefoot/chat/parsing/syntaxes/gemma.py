"""Gemma 4, whose arguments are like JSON with bare keys and a token for the quotation mark:

<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>
"""

from typing import Any

from surefoot.chat.parsing.lark import Lark, series
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.syntaxes.json_calls import dumped, loaded
from surefoot.chat.tools.choice import ToolChoice
from surefoot.grammar.rules import either, quoted
from surefoot.grammar.schemas.lark import any_of, further_key, number_rule, text_conditions
from surefoot.grammar.schemas.members import Member
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.grammar.schemas.shapes import Number, Object, Text
from surefoot.grammar.schemas.writer import Brackets, Writer

_OPENER, _CLOSER, _QUOTE = "<|tool_call>", "<tool_call|>", '<|"|>'

# Well within Python's limit on recursion, which would strike wherever the caller's stack left it.
_DEEPEST = 128


class Gemma(Syntax):
    signature = r"<\|tool_call>call:NAME\{"
    opener = _OPENER
    markers = (_OPENER, _CLOSER, _QUOTE)
    ends = ("<turn|>", "<|tool_response>")

    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        yield from reader.expect(_OPENER)
        yield from reader.expect("call:")
        name = yield from reader.until("{")
        if not (yield from reader.peek()):
            raise MalformedError
        reply.start_call(name.strip())
        yield from _read_value(reader, reply)
        reply.end_call()
        yield from reader.take_spaced(_CLOSER)

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        values = _Values(lark)
        functions = either(
            f"{quoted('call:' + tool.name)} {values.write(tool.arguments)}"
            for tool in expected.tools.callable
        )
        call = lark.rule(f"{lark.marker(_OPENER)} {functions} {lark.marker(_CLOSER)}")
        return series(call, "", many=expected.tools.parallel)


def _read_value(reader: Reader, reply: Reply, depth: int = 0) -> Reading[None]:
    if depth > _DEEPEST:
        raise MalformedError
    start = yield from reader.take_spaced(_QUOTE, "{", "[")
    if start == _QUOTE:
        reply.arguments('"')
        yield from reader.enclosed(_QUOTE, lambda text: reply.arguments(dumped(text)[1:-1]))
        reply.arguments('"')
    elif start:
        end = "}" if start == "{" else "]"
        reply.arguments(start)
        is_over = bool((yield from reader.take_spaced(end)))
        while not is_over:
            if start == "{":
                reply.arguments(dumped((yield from _read_key(reader))) + ": ")
            yield from _read_value(reader, reply, depth + 1)
            if not (is_over := (yield from reader.expect(",", end)) == end):
                reply.arguments(", ")
        reply.arguments(end)
    else:
        yield from reader.skip_space()
        is_string = yield from reader.sees('"')
        text = yield from (reader.json_text() if is_string else reader.until(",", "}", "]"))
        reply.arguments(dumped(None if text.strip() == "None" else loaded(text)))


def _read_key(reader: Reader) -> Reading[str]:
    yield from reader.skip_space()
    if quote := (yield from reader.take(_QUOTE, '"')):
        key = yield from reader.enclosed(quote)
    elif not (key := (yield from reader.until(":", "}", _CLOSER)).strip()):
        raise MalformedError
    yield from reader.expect(":")
    return key


class _Values(Writer):
    def __init__(self, lark: Lark) -> None:
        super().__init__(lark, '","', Brackets('"{"', '"}"', '"}"'), Brackets('"["', '"]"', '"]"'))
        self._lark = lark
        self._quote = lark.marker(_QUOTE)

    def _scalars(self, values: list[Any]) -> str:
        texts = [value for value in values if isinstance(value, str)]
        bare = [dumped(value) for value in values if not isinstance(value, str)]
        choices = [any_of(self._lark, bare + ["None"] * ("null" in bare))] if bare else []
        if "" in texts:
            choices.append(f"{self._quote} {self._quote}")
        if texts := list(filter(None, texts)):
            choices.append(f"{self._quote} {any_of(self._lark, texts)} {self._quote}")
        return either(choices)

    def _text(self, shape: Text) -> str:
        conditions = text_conditions(self._lark, shape)
        return f"{self._quote} {self._lark.ending_with(_QUOTE, *conditions)}"

    def _number(self, shape: Number) -> str:
        return number_rule(self._lark, shape)

    def _keys(self, keys: list[str]) -> str:
        bare = [f"{key}:" for key in keys if _is_bare(key)]
        choices = [any_of(self._lark, bare)] if bare else []
        if others := [key for key in keys if not _is_bare(key)]:
            choices.append(f'{self._scalars(others)} ":"')
        return either(choices) if choices[1:] else choices[0]

    def _further_key(self, shape: Object, pattern: Pattern | None) -> str:
        key = further_key(self._lark, shape, pattern, r'/[^\s:{}\[\],"<]+/')
        return self._lark.terminal(f'{key} ":"')

    def _members(self, shape: Object) -> list[Member]:
        """The template sorts keys, so that is the order that the model knows."""
        return sorted(super()._members(shape), key=lambda member: member.key.lower())


def _is_bare(key: str) -> bool:
    return bool(key) and key == key.strip() and not set(key) & set(':}"<')
