"""Gemma 4, whose arguments are like JSON with bare keys and a token for the quotation mark:

<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>
"""

import json

from surefoot.chat import schemas
from surefoot.chat.lark import Lark, either, quoted, series, string_conditions
from surefoot.chat.reader import MalformedError, Reader, Reading
from surefoot.chat.reply import Reply
from surefoot.chat.schemas import Schema
from surefoot.chat.syntaxes.base import Expected, Syntax
from surefoot.chat.syntaxes.json_calls import dumped, loaded
from surefoot.chat.tools import ToolChoice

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
        functions = either(
            f"{quoted('call:' + tool.name)} {_Values(lark, tool.schema).rule(tool.schema)}"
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


class _Values:
    """Turns the parts of one JSON schema into rules."""

    def __init__(self, lark: Lark, root: Schema) -> None:
        self._lark = lark
        self._root = root
        self._quote = lark.marker(_QUOTE)
        self._rules: dict[str, str] = {}

    def rule(self, schema: object) -> str:
        if (known := json.dumps(schema)) not in self._rules:
            self._rules[known] = name = self._lark.reserve()
            choices = map(self._choice, schemas.alternatives(schema, self._root))
            self._lark.define(name, either(choices))
        return self._rules[known]

    def _choice(self, schema: Schema) -> str:
        if "const" in schema:
            return self._constant(schema["const"])
        match schema["type"]:
            case "string":
                return f"{self._quote} {self._lark.ending_with(_QUOTE, *string_conditions(schema))}"
            case "null":
                return self._constant(None)
            case "array":
                return f'"[" {self._items(schema)} "]"'
            case "object":
                return f'"{{" {self._members(schema)} "}}"'
        return self._lark.json(schema)

    def _constant(self, value: object) -> str:
        if isinstance(value, str):
            return f"{self._quote} {quoted(value) if value else ''} {self._quote}"
        if isinstance(value, list):
            return '"[" ' + ' "," '.join(map(self._constant, value)) + ' "]"'
        if isinstance(value, dict):
            members = (f"{self._key(key)} {self._constant(item)}" for key, item in value.items())
            return '"{" ' + ' "," '.join(members) + ' "}"'
        return '("null" | "None")' if value is None else quoted(dumped(value))

    def _key(self, key: str) -> str:
        is_bare = key and key == key.strip() and not set(key) & set(':}"<')
        return quoted(f"{key}:") if is_bare else f'{self._constant(key)} ":"'

    def _items(self, schema: Schema) -> str:
        if fixed := schema.get("prefixItems"):
            return ' "," '.join(map(self.rule, fixed))
        fewest, most = schema.get("minItems", 0), schema.get("maxItems")
        if most == 0 or schema.get("items") is False:
            return ""
        item = self.rule(schema.get("items"))
        count = f"{{{max(fewest - 1, 0)},{'' if most is None else most - 1}}}"
        more = "" if most == 1 else f'("," {item}){count}'
        return f"({item} {more})" + ("" if fewest else "?")

    def _members(self, schema: Schema) -> str:
        if schemas.takes_any_key(schema):
            member = rf'/[^\s:{{}}\[\],"<]+:/ {self.rule(schema.get("additionalProperties"))}'
            return "(" + series(self._lark.rule(member), '","', many=True) + ")?"
        # Built from the last key back: what may follow a member, and what may come first.
        # The template sorts keys, so that is the order that the model knows.
        following, first = "", ""
        listed = schemas.properties(schema)
        for key in sorted(listed, key=str.lower, reverse=True):
            if listed[key] is False:
                continue
            member = f"{self._key(key)} {self.rule(listed[key])}"
            is_required = key in schemas.required(schema)
            first = self._lark.rule(
                f"{member} {following}" + ("" if is_required else f" | {first}")
            )
            following = self._lark.rule(f'("," {member}){"" if is_required else "?"} {following}')
        return first
