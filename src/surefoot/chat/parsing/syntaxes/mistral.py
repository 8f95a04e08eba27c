"""Mistral's two syntaxes, the older first:

[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Oslo"}, "id": "a1b2c3d4e"}]
[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{"city": "Oslo"}
"""

import hashlib
import re

from surefoot.chat.messages import Message
from surefoot.chat.parsing.lark import Lark, series
from surefoot.chat.parsing.reader import Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes import json_calls
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.tools.choice import ToolChoice
from surefoot.grammar.rules import either, quoted

_OPENER, _ID, _ARGUMENTS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"
_VALID_ID = "[0-9A-Za-z]{9}"


class _Mistral(Syntax):
    opener = _OPENER
    markers = (_OPENER, _ID, _ARGUMENTS)

    def fit_messages(self, messages: list[Message]) -> list[Message]:
        fitted = [dict(message) for message in messages]
        for message in fitted:
            if calls := message.get("tool_calls"):
                message["tool_calls"] = [{**call, "id": _short(call["id"])} for call in calls]
            if message["role"] == "tool":
                message["tool_call_id"] = _short(message["tool_call_id"])
        return [*fitted]


class MistralList(_Mistral):
    signature = r'\[TOOL_CALLS\] ?\[\{"name": "NAME"'

    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        yield from reader.expect(_OPENER)
        yield from reader.expect("[")
        yield from json_calls.read_call_object(reader, reply)
        while (yield from reader.expect(",", "]")) == ",":
            yield from json_calls.read_call_object(reader, reply)

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        call = json_calls.call_object_rule(lark, expected.tools, rest=f'/, "id": "{_VALID_ID}"/?')
        calls = series(call, '", "', many=expected.tools.parallel)
        return rf'{lark.marker(_OPENER)} / ?\[/ {calls} "]"'


class MistralArgs(_Mistral):
    signature = r"\[TOOL_CALLS\]NAME\[(CALL_ID|ARGS)\]"

    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        yield from reader.expect(_OPENER)
        name = yield from reader.until(_ID, _ARGUMENTS)
        yield from reader.enclosed(_ARGUMENTS)
        reply.start_call(name.strip())
        yield from json_calls.read_arguments(reader, reply)
        reply.end_call()

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        middle = f"({lark.marker(_ID)} /{_VALID_ID}/)? {lark.marker(_ARGUMENTS)}"
        calls = either(
            f"{quoted(t.name)} {middle} {lark.json(t.arguments)}" for t in expected.tools.callable
        )
        return series(
            lark.rule(f"{lark.marker(_OPENER)} {calls}"), "", many=expected.tools.parallel
        )


def _short(call_id: str) -> str:
    """The templates insist on nine letters and digits."""
    if re.fullmatch(_VALID_ID, call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]
