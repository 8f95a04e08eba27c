"""Llama 3.1 to 3.3, whose whole reply is the call:

{"name": "weather", "parameters": {"city": "Oslo"}}
"""

from surefoot.chat.messages import Message, with_one_call_per_turn
from surefoot.chat.parsing.lark import Lark, series
from surefoot.chat.parsing.reader import Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.syntaxes.json_calls import bare_call_rule, read_call_object
from surefoot.chat.tools.choice import ToolChoice

_TAG = "<|python_tag|>"


class Llama3(Syntax):
    signature = r'<\|end_header_id\|>\s*(<\|python_tag\|>)?\{"name": "NAME", "parameters"'
    markers = (_TAG,)

    def fit_messages(self, messages: list[Message]) -> list[Message]:
        return with_one_call_per_turn(messages)

    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        is_marked = bool((yield from reader.take_spaced(_TAG)))
        yield from read_call_object(reader, reply, is_marked=is_marked)
        yield from reader.take_spaced(";")

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        call = bare_call_rule(lark, expected, "parameters")
        return f"{lark.marker(_TAG)}? " + series(call, '"; "', many=expected.tools.parallel)
