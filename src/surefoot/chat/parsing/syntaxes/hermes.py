"""Hermes, Qwen 2.5 and Qwen 3:

<tool_call>
{"name": "weather", "arguments": {"city": "Oslo"}}
</tool_call>
"""

from surefoot.chat.parsing.lark import Lark, series
from surefoot.chat.parsing.reader import Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.syntaxes.json_calls import call_object_rule, read_call_object
from surefoot.chat.tools.choice import ToolChoice

OPENER, CLOSER = "<tool_call>", "</tool_call>"


class Hermes(Syntax):
    signature = r'<tool_call>\s*\{[^<]*"name": ?"NAME"'
    opener = OPENER
    markers = (OPENER, CLOSER)

    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        yield from reader.expect(OPENER)
        yield from read_call_object(reader, reply)
        yield from reader.take_spaced(CLOSER)

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        return tagged_calls_rule(lark, call_object_rule(lark, expected.tools), expected.tools)


def tagged_calls_rule(lark: Lark, body: str, tools: ToolChoice) -> str:
    call = lark.rule(rf'{lark.marker(OPENER)} "\n" {body} "\n" {lark.marker(CLOSER)}')
    return series(call, r'"\n"', many=tools.parallel)
