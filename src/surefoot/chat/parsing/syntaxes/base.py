"""What all syntaxes share: a reply is perhaps a thought, and then text or calls."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

from surefoot.chat.messages import Message
from surefoot.chat.parsing.deltas import Content, calls_in, text_of
from surefoot.chat.parsing.lark import GAP, Lark
from surefoot.chat.parsing.reader import Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.thinking import Thinking
from surefoot.chat.tools.choice import Tool, ToolChoice
from surefoot.errors import GrammarError
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.rules import either, quoted


@dataclass(frozen=True)
class Expected:
    """What a reply may hold."""

    tools: ToolChoice = field(default_factory=ToolChoice)
    answer: Grammar | None = None  # For its content.
    thinking: Thinking | None = None
    is_thinking: bool = False  # The prompt has opened a thought.


class Syntax(ABC):
    signature = ""  # A pattern that finds a call to NAME in a rendered conversation.
    opener = ""  # Begins a call anywhere in a reply. Without one, calls can only come first.
    markers: tuple[str, ...] = ()  # All that reading needs to see, should they be control tokens.
    ends: tuple[str, ...] = ()  # These end a reply, whatever the file says.

    @abstractmethod
    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        """One call, or one group of them, from the opener on."""

    @abstractmethod
    def calls_rule(self, lark: Lark, expected: Expected) -> str: ...

    def fit_messages(self, messages: list[Message]) -> list[Message]:
        return messages

    def fit_tool(self, tool: Tool) -> Message:
        return tool.definition

    def needed_markers(self, expected: Expected) -> list[str]:
        thought = (style.opener, style.closer) if (style := expected.thinking) else ()
        return [*thought, *(self.markers if expected.tools.callable else ())]

    def enforces_calls(self, expected: Expected) -> bool:
        return expected.tools.required

    def grammar(self, lark: Lark, expected: Expected) -> Grammar | None:
        if not self.enforces_calls(expected) and expected.answer is None:
            return None
        if self.is_only_answer(expected):
            return expected.answer
        grammar = lark.grammar(self.reply_rule(lark, expected))
        return replace(grammar, check=functools.partial(self._check_reply, expected))

    def is_only_answer(self, expected: Expected) -> bool:
        return not expected.tools.callable and not expected.thinking

    def reply_rule(self, lark: Lark, expected: Expected) -> str:
        choices = [self.calls_rule(lark, expected)] if expected.tools.callable else []
        if not expected.tools.required:
            choices.append(self.answer_rule(lark, expected))
        return f"{_thought_rule(lark, expected)} {either(choices)}"

    def answer_rule(self, lark: Lark, expected: Expected) -> str:
        assert expected.answer
        return lark.nested(expected.answer)

    def read_reply(self, reader: Reader, reply: Reply, expected: Expected) -> Reading[None]:
        yield from _read_thought(reader, reply, expected)
        tools = expected.tools
        if tools.callable and self.opener and not expected.answer:
            while True:
                yield from reader.until(self.opener, sink=reply.content)
                start = reader.at
                if not (yield from reader.peek()):
                    return
                yield from reply.attempt(self.read_calls(reader, reply, tools))
                if reader.at == start:
                    reply.content((yield from reader.take(self.opener)))
        while tools.callable and (yield from reply.attempt(self.read_calls(reader, reply, tools))):
            pass
        yield from reader.until(sink=reply.content)

    def _check_reply(self, expected: Expected, text: str) -> None:
        """Reads it as the caller's parser does, so that what is judged is what is delivered."""
        reader = Reader()
        reader.add(text)
        reader.ended = True
        reply = Reply(reader, expected.tools.by_name, streams_calls=self.enforces_calls(expected))
        next(self.read_reply(reader, reply, expected), None)
        reply.end()
        deltas = reply.collect()
        calls = calls_in(deltas)
        for call, arguments in calls:
            expected.tools.by_name[call.name].check_call(arguments)
        if not calls and expected.tools.required:
            raise GrammarError(f"The reply cannot be read as a call to a tool: {text!r:.300}")
        if not calls and expected.answer:
            expected.answer.check_reply(text_of(deltas, Content))


def _read_thought(reader: Reader, reply: Reply, expected: Expected) -> Reading[None]:
    if not (style := expected.thinking):
        return
    # Some models open the thought again that the prompt has opened for them.
    if (yield from reader.take_spaced(style.opener + style.label)) or expected.is_thinking:
        yield from reader.until(style.closer, sink=reply.reasoning)
        yield from reader.take(style.closer)
        reply.end_thought()


def _thought_rule(lark: Lark, expected: Expected) -> str:
    if not (style := expected.thinking):
        return ""
    rest = f"{lark.ending_with(style.closer)} {GAP}"
    if expected.is_thinking:
        return rest
    label = quoted(style.label) if style.label else ""
    return f"({lark.marker(style.opener)} {label} {rest})?"
