"""gpt-oss, whose reply is a series of messages, each on a channel. The model orders a call's
header differently from its template, so this syntax cannot be derived. The prompt ends with the
first `<|start|>assistant`:

<|channel|>analysis<|message|>I need the weather.<|end|><|start|>assistant
<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}<|call|>
"""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from surefoot.chat.parsing.notations.json_text import read_arguments
from surefoot.chat.parsing.phrases import GAP, Phrase
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.thinking import Thinking
from surefoot.grammar.rules import either, quoted

if TYPE_CHECKING:
    from surefoot.chat.parsing.lark import Lark

_START, CHANNEL, _MESSAGE, _END = "<|start|>", "<|channel|>", "<|message|>", "<|end|>"
_CONSTRAIN = "<|constrain|>"
PROMPT_END = _START + "assistant"
_ANALYSIS = Thinking((CHANNEL, "analysis", _MESSAGE), _END)

_TO = "to="
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<]+)")
_BARE_HEADER = re.compile(r"\s*(<\|start\|>\w*)?(<\|channel\|>\w*)?")


@dataclass(frozen=True)
class Harmony(Syntax):
    thinking: Thinking | None = _ANALYSIS

    @property
    def ends(self) -> Phrase:
        return "<|return|>", "<|call|>"

    def markup(self, expected: Expected) -> Phrase:
        return _START, CHANNEL, _MESSAGE, _END, _CONSTRAIN

    def read_reply(self, reader: Reader, reply: Reply, expected: Expected) -> Reading[None]:
        if expected.is_thinking or expected.is_answering:
            yield from _read_text(reader, reply, expected, is_thought=expected.is_thinking)
        while (yield from reader.sees_spaced(_START, CHANNEL, _MESSAGE, _TO)):
            start = reader.at
            header = yield from reader.until(_MESSAGE, _TO)
            if (yield from reader.sees(_TO)):
                reader.at = start
                yield from reply.attempt(_read_call(reader, reply))
                yield from _read_text(reader, reply, expected, is_thought=False)
            elif (yield from reader.take(_MESSAGE)):
                yield from _read_text(reader, reply, expected, is_thought="analysis" in header)
            else:
                reply.content("" if _BARE_HEADER.fullmatch(header) else header)
        yield from reader.until(sink=reply.content)

    def reply_rule(self, lark: "Lark", expected: Expected) -> str | None:
        if expected.is_answering:
            return None
        channel, message = lark.literal(CHANNEL), lark.literal(_MESSAGE)
        choices = [self.calls_rule(lark, expected)] if expected.tools.callable else []
        if expected.answer:
            answer = lark.nested(expected.answer)
            choices.append(f'{channel} " "? "final" {_json_note(lark)} {message} {GAP} {answer}')
        thought = f'{lark.ending_with(_END)} {lark.literal(_START)} " "? "assistant"'
        if not expected.is_thinking:
            thought = f'({channel} " "? "analysis" {message} {thought})?'
        return f"{thought} {either(choices)}"

    def calls_rule(self, lark: "Lark", expected: Expected) -> str:
        """The reply ends with its first call."""
        channel = lark.rule(f'{lark.literal(CHANNEL)} " "? ("commentary" | "analysis")')
        start = "" if expected.is_held else f'({lark.literal(_START)} " "? "assistant")?'
        rest = lark.rule(f"{_json_note(lark)} {lark.literal(_MESSAGE)} {GAP}")
        calls = []
        for tool in expected.tools.callable:
            recipient = lark.terminal(f'" "? {quoted(f"{_TO}functions.{tool.name}")}')
            header = f"({channel} {recipient} | {recipient} {channel})"
            calls.append(f"{header} {rest} {lark.json_writer.write(tool.arguments)}")
        return f"{start} {either(calls)}"


def _read_text(
    reader: Reader, reply: Reply, expected: Expected, *, is_thought: bool
) -> Reading[None]:
    reply.is_thinking = is_thought
    # Within a constrained answer, a marker can only be text.
    yield from reader.until(*[_END] if is_thought or not expected.answer else (), sink=reply.text)
    yield from reader.take(_END)
    reply.is_thinking = False


def _read_call(reader: Reader, reply: Reply) -> Reading[None]:
    yield from reader.until(_TO)
    yield from reader.sees(_TO)
    reply.enforce()
    if not (recipient := _RECIPIENT.search((yield from reader.enclosed(_MESSAGE)))):
        raise MalformedError
    reply.start_call(recipient[1])
    yield from read_arguments(reader, reply)
    reply.end_call()


def _json_note(lark: "Lark") -> str:
    return f'(" " ({lark.literal(_CONSTRAIN)} " "?)? "json")?'
