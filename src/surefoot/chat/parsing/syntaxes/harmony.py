"""gpt-oss, whose reply is a series of messages, each on a channel. The prompt ends with the first
`<|start|>assistant`:

<|channel|>analysis<|message|>I need the weather.<|end|><|start|>assistant
<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}<|call|>
"""

import re

from surefoot.chat.messages import Message, paragraphs, with_one_call_per_turn
from surefoot.chat.parsing.lark import Lark
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.syntaxes.json_calls import read_arguments
from surefoot.chat.tools.choice import Tool, ToolChoice
from surefoot.grammar.rules import either, quoted

_START, _CHANNEL, _MESSAGE, _END = "<|start|>", "<|channel|>", "<|message|>", "<|end|>"
_CONSTRAIN = "<|constrain|>"
PROMPT_END = _START + "assistant"

_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<]+)")
_BARE_HEADER = re.compile(r"(<\|start\|>\w*)?(<\|channel\|>\w*)?")


class Harmony(Syntax):
    signature = r"to=functions\.NAME.*<\|message\|>"
    markers = (_START, _CHANNEL, _MESSAGE, _END, _CONSTRAIN)
    ends = ("<|return|>", "<|call|>")

    def fit_messages(self, messages: list[Message]) -> list[Message]:
        return with_one_call_per_turn([_with_thinking(message) for message in messages])

    def fit_tool(self, tool: Tool) -> Message:
        return {**tool.definition, "function": {"description": ""} | tool.definition["function"]}

    def needed_markers(self, expected: Expected) -> list[str]:
        return list(self.markers)

    def read_reply(self, reader: Reader, reply: Reply, expected: Expected) -> Reading[None]:
        while (yield from reader.sees(_START, _CHANNEL, _MESSAGE, " to=")):
            start = reader.at
            header = yield from reader.until(_MESSAGE)
            is_whole = yield from reader.take(_MESSAGE)
            if _RECIPIENT.search(header):
                reader.at = start
                yield from reply.attempt(self.read_calls(reader, reply, expected.tools))
                yield from reader.until(_END, sink=reply.content)
            elif not is_whole:
                reply.content("" if _BARE_HEADER.fullmatch(header) else header)
            elif _CHANNEL + "analysis" in header:
                yield from reader.until(_END, sink=reply.reasoning)
            else:
                # Within a constrained answer, a marker can only be text.
                yield from reader.until(*() if expected.answer else [_END], sink=reply.content)
            yield from reader.take(_END)
        yield from reader.until(sink=reply.content)

    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        if not (recipient := _RECIPIENT.search((yield from reader.enclosed(_MESSAGE)))):
            raise MalformedError
        reply.start_call(recipient[1])
        yield from read_arguments(reader, reply)
        reply.end_call()

    def is_only_answer(self, expected: Expected) -> bool:
        return False

    def reply_rule(self, lark: Lark, expected: Expected) -> str:
        channel, message = lark.marker(_CHANNEL), lark.marker(_MESSAGE)
        choices = [self.calls_rule(lark, expected)] if expected.tools.callable else []
        if not expected.tools.required:
            answer = self.answer_rule(lark, expected)
            choices.append(f'{channel} "final" {_json_note(lark)} {message} {answer}')
        thought = f'{channel} "analysis" {message} {lark.ending_with(_END)}'
        return f'({thought} {lark.marker(_START)} "assistant")? {either(choices)}'

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        """The reply ends with its first call."""
        channel, message = f'{lark.marker(_CHANNEL)} "commentary"', lark.marker(_MESSAGE)
        calls = []
        for tool in expected.tools.callable:
            recipient = quoted(f" to=functions.{tool.name}")
            header = f"({channel} {recipient} | {recipient} {channel}) {_json_note(lark)}"
            calls.append(f"{header} {message} {lark.json(tool.arguments)}")
        return either(calls)


def _json_note(lark: Lark) -> str:
    return f'(" " {lark.marker(_CONSTRAIN)}? "json")?'


def _with_thinking(message: Message) -> Message:
    """The template's name for reasoning. Beside a call, it refuses to have content as well."""
    thinking = message.get("reasoning_content") or message.get("thinking")
    if not thinking:
        return message
    if message.get("tool_calls"):
        return {**message, "thinking": paragraphs(thinking, message["content"]), "content": ""}
    return {**message, "thinking": thinking}
