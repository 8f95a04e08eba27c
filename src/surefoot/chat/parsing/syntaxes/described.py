"""A syntax that is all data, as `chat/derivation` finds it in a template.

A reply is a series of blocks: thoughts, content and calls. Most models mark only the thought and
the calls. Some mark content too, and repeat the turn's header before each block.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from surefoot.chat.parsing.phrases import ENVELOPE, GAP, Phrase
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes import slips
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.syntaxes.calls import CallLayout
from surefoot.chat.parsing.thinking import Thinking
from surefoot.grammar.rules import either

if TYPE_CHECKING:
    from surefoot.chat.parsing.lark import Lark

# For models that have no syntax of their own: one JSON object on each line.
GENERIC_CALLS = CallLayout((ENVELOPE,), is_eager=True)


@dataclass(frozen=True)
class Described(Syntax):
    calls: CallLayout = GENERIC_CALLS
    thinking: Thinking | None = None
    content_openers: tuple[Phrase, ...] = ()  # That of a final answer is the first.
    content_closers: Phrase = ()  # That of a final answer, and then those that calls follow.
    fillers: tuple[Phrase, ...] = ()  # May come between blocks, as the turn's header does.
    bridge: Phrase = ()  # Leads from content that has no closer to calls that have no opener.
    end_words: Phrase = ()

    @property
    def ends(self) -> Phrase:
        return self.end_words

    def markup(self, expected: Expected) -> Phrase:
        thought = (*style.opener, style.closer) if (style := expected.thinking) else ()
        calls = (*self.calls.markup, *self.bridge) if expected.tools.callable else ()
        between = (word for phrase in self.content_openers + self.fillers for word in phrase)
        return *thought, *calls, *between, *self.content_closers[1:]

    def closers(self) -> Phrase:
        return self.content_closers

    def read_reply(self, reader: Reader, reply: Reply, expected: Expected) -> Reading[None]:
        if expected.thinking and expected.is_thinking:
            reply.is_thinking = True
            yield from reader.take_phrase(expected.thinking.opener)  # Some open it again.
            yield from self._read_thought(reader, reply, expected.thinking)
        if not expected.is_answering:
            yield from self._read_to_content(reader, reply, expected)
        # Within a constrained answer, a marker can only be text.
        closers = () if expected.answer else self.content_closers
        has_calls = expected.tools.callable and not expected.answer
        openers = (*self.calls.openers, *self.bridge[:1], *slips.STARTS) if has_calls else ()
        while True:
            yield from reader.until(*closers, *openers, sink=reply.content)
            if not (yield from reader.peek()):
                return
            if (yield from reader.take(*closers)):
                yield from self._read_to_content(reader, reply, expected)
            elif not (yield from self._read_calls_in_text(reader, reply)):
                reader.at += 1
                reply.content(reader.text[reader.at - 1])
            elif self.fillers:
                yield from self._read_to_content(reader, reply, expected)

    def calls_rule(self, lark: "Lark", expected: Expected) -> str:
        bridge = f"({lark.phrase(self.bridge)} {GAP})?" if self.bridge else ""
        return f"{bridge} {self.calls.rule(lark, expected.tools)}"

    def reply_rule(self, lark: "Lark", expected: Expected) -> str | None:
        style, tools = expected.thinking, expected.tools
        opener = self.content_openers[0] if self.content_openers else ()
        if not (style or tools.callable or (opener and not expected.is_answering)):
            return None
        fillers = "".join(f" {lark.phrase(filler)}?" for filler in self.fillers)
        opening = f"({lark.phrase(opener, is_spaced=False)} {GAP})?" if opener else ""
        thought = ""
        if style:
            thought = f"{lark.ending_with(style.closer)} {fillers} {GAP}"
            if not expected.is_thinking:
                thought = f"({lark.phrase(style.opener, is_spaced=False)} {thought})?"
        choices = [f"{opening} {lark.nested(expected.answer)}"] if expected.answer else []
        if tools.callable:
            closers = " | ".join(map(lark.literal, dict.fromkeys(self.content_closers[1:])))
            no_content = f"({opening} ({closers}) {fillers} {GAP})?" if closers else ""
            choices.append(f"{no_content} {self.calls_rule(lark, expected)}")
        return f"{GAP if opener else ''} {thought} {either(choices)}"

    def _read_to_content(self, reader: Reader, reply: Reply, expected: Expected) -> Reading[None]:
        """From the start of a block, all that comes before the next content."""
        style = expected.thinking
        while True:
            if (yield from reader.take_any(self.fillers)):
                continue
            if style and (yield from reader.take_phrase(style.opener)):
                yield from self._read_thought(reader, reply, style)
            elif style and (yield from reader.take_spaced(style.closer)):
                reply.end_thought()
            elif (yield from reader.take_any(self.content_openers)):
                return reply.end_thought()
            elif (yield from reader.take_spaced(*self.content_closers)):
                continue
            elif not (expected.tools.callable and (yield from self._read_calls(reader, reply))):
                return
            if not self.content_openers:
                style = None

    def _read_calls(self, reader: Reader, reply: Reply) -> Reading[bool]:
        if (yield from reply.attempt(self.calls.read(reader, reply))):
            return True
        return (yield from reply.attempt(slips.read_slips(reader, reply), must_end_reply=True))

    def _read_calls_in_text(self, reader: Reader, reply: Reply) -> Reading[bool]:
        if reader.text.endswith("`", 0, reader.at) and (yield from reader.peek()) != "\n":
            return False  # It is quoted.
        if (yield from reader.sees(*self.calls.openers)):
            return (yield from self._read_calls(reader, reply))
        if self.bridge and (yield from reader.sees(self.bridge[0])):
            return (yield from reply.attempt(self._read_bridged_calls(reader, reply)))
        return (yield from reply.attempt(slips.read_slips(reader, reply), must_end_reply=True))

    def _read_bridged_calls(self, reader: Reader, reply: Reply) -> Reading[None]:
        if not (yield from reader.take_phrase(self.bridge)):
            raise MalformedError
        yield from self.calls.read(reader, reply)

    def _read_thought(self, reader: Reader, reply: Reply, style: Thinking) -> Reading[None]:
        """Calls within it are drafts, unless the reply ends with them."""
        reply.is_thinking = True
        openers = self.calls.openers if reply.tools.callable else ()
        while True:
            yield from reader.until(style.closer, *openers, sink=reply.reasoning)
            if not (yield from reader.peek()) or (yield from reader.take(style.closer)):
                return reply.end_thought()
            if not (
                yield from reply.attempt(self._read_all(reader, reply, style), must_end_reply=True)
            ):
                reader.at += 1
                reply.reasoning(reader.text[reader.at - 1])

    def _read_all(self, reader: Reader, reply: Reply, style: Thinking) -> Reading[None]:
        yield from self.calls.read(reader, reply)
        while (yield from reader.sees_spaced(*self.calls.openers)):
            yield from self.calls.read(reader, reply)
        yield from reader.take_spaced(style.closer)
