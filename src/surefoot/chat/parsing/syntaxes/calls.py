"""How a model lays out its calls. Both the reader and the grammar follow this one description."""

import itertools
import string
from dataclasses import dataclass
from typing import TYPE_CHECKING

from surefoot.chat.parsing.notations.base import ArgumentNotation
from surefoot.chat.parsing.notations.json_text import Json
from surefoot.chat.parsing.phrases import (
    ARGUMENTS,
    ENVELOPE,
    GAP,
    ID,
    INDEX,
    NAME,
    SLOTS,
    Phrase,
    is_marker,
    is_markup,
)
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.envelopes import Envelope
from surefoot.chat.tools.choice import Tool, ToolChoice
from surefoot.grammar.rules import either, quoted
from surefoot.util.lazy import lazy_property

if TYPE_CHECKING:
    from surefoot.chat.parsing.lark import Lark

_RUNS = {ID: (string.ascii_letters + string.digits + "_-", 64), INDEX: (string.digits, 6)}


@dataclass(frozen=True)
class CallLayout:
    """Calls are the `opening`, a `call` for each with a `separator` between, and the `closing`."""

    call: Phrase  # With slots. It has ARGUMENTS or an ENVELOPE.
    opening: Phrase = ()
    separator: Phrase = ()
    closing: Phrase = ()
    notation: ArgumentNotation = Json()  # noqa: RUF009 (it is frozen)
    envelope: Envelope = Envelope()  # noqa: RUF009 (it is frozen)
    other_lead: Phrase = ()  # May take the place of what comes before the first slot.
    is_eager: bool = False  # Whatever starts with a brace is a call.

    @lazy_property
    def leads(self) -> list[Phrase]:
        """What may come before the first slot. Models leave out a wrapper at times."""
        whole = self.opening + self._lead
        unwrapped = [whole[at:] for at in range(1, len(whole)) if is_markup(whole[at])]
        return [*filter(None, [self.other_lead]), whole, *unwrapped]

    @lazy_property
    def openers(self) -> Phrase:
        """The words that begin calls anywhere. Without them, calls can only open a reply."""
        return tuple(dict.fromkeys(lead[0] for lead in self.leads if _is_telling(lead)))

    @property
    def markup(self) -> Phrase:
        words = (*self.other_lead, *self.opening, *self.call, *self.separator, *self.closing)
        return (*(word for word in words if word not in SLOTS), *self.notation.markup)

    def read(self, reader: Reader, reply: Reply) -> Reading[None]:
        """One call, or all that are within one wrapper."""
        start = reader.at
        for lead in self.leads:
            if not lead or not (yield from reader.take_spaced(lead[0])):
                continue
            if is_marker(lead[0]):
                reply.enforce()
            if (yield from _take(reader, lead[1:])):
                break
            reader.at = start
        else:
            if () not in self.leads:
                raise MalformedError
            lead = ()
        # Within a line, one that lacks its wrapper is a call only if it names a tool.
        is_inline = reader.text[start - 1 : start] == " " and lead not in self.leads[:1]
        is_marked = _is_telling(lead) and not is_inline
        if is_marked or (self.is_eager and (yield from reader.sees_spaced("{"))):
            reply.enforce()
        yield from self._read_call(reader, reply, is_marked=is_marked)
        while self._is_series and (yield from self._take_next_lead(reader)):
            yield from self._read_call(reader, reply, is_marked=is_marked)
        for word in self.closing:
            yield from _take(reader, (word,))

    def rule(self, lark: "Lark", tools: ToolChoice) -> str:
        leads = either(lark.phrase(lead, is_spaced=False) or '""' for lead in self.leads)
        call = self._call_rule(lark, tools.callable)
        has_more = tools.parallel and self._is_series
        more = f"({lark.phrase(self.separator + self._lead) or GAP} {call})*" if has_more else ""
        group = lark.rule(f"{leads} {call} {more} {_closers_rule(lark, self.closing)}")
        # Any token may end a call, so one that goes on with white space must be allowed.
        return f"{group} ({GAP} {group})* {GAP}" if tools.parallel and self.openers else group

    @lazy_property
    def _lead(self) -> Phrase:
        return tuple(itertools.takewhile(lambda word: word not in (NAME, ID, ENVELOPE), self.call))

    @lazy_property
    def _parts(self) -> tuple[list[Phrase], Phrase]:
        """Of a call, after its lead: the steps up to its arguments, and its closers.

        Each step is one word, but an id after the name is optional, with the word before it.
        """
        last = self.call.index(ENVELOPE if ENVELOPE in self.call else ARGUMENTS)
        steps: list[Phrase] = []
        for word in self.call[len(self._lead) : last + 1]:
            is_optional = word == ID and (NAME,) in steps[:-1]
            steps.append((*steps.pop(), word) if is_optional else (word,))
        return steps, self.call[last + 1 :]

    @property
    def _is_series(self) -> bool:
        """Otherwise each call stands alone, and text may come between them."""
        return bool(self.opening or self.separator or self.closing or not self._lead)

    def _take_next_lead(self, reader: Reader) -> Reading[bool]:
        if words := self.separator + self._lead:
            return (yield from _take(reader, words))
        return self.call[0] == ENVELOPE and bool((yield from reader.sees_spaced("{")))

    def _read_call(self, reader: Reader, reply: Reply, *, is_marked: bool) -> Reading[None]:
        steps, closers = self._parts
        name = ""
        for step in steps:
            if step == (NAME,):
                name = yield from reader.expect(*([name] if name else reply.tools.longest_first))
            elif step == (ENVELOPE,):
                if name:
                    reply.enforce()
                yield from self.envelope.read(reader, reply, is_marked=is_marked)
            elif step == (ARGUMENTS,):
                if not reply.is_enforced and not (yield from self._sees_arguments(reader)):
                    raise MalformedError
                reply.enforce()
                reply.start_call(name)
                yield from self.notation.read(reader, reply, reply.tools.by_name[name])
            elif not (yield from _take(reader, step)) and not step[1:]:
                raise MalformedError
        reply.end_call()
        for word in closers:
            yield from _take(reader, (word,))

    def _sees_arguments(self, reader: Reader) -> Reading[str]:
        return reader.sees_spaced(*self.notation.starts)

    def _call_rule(self, lark: "Lark", tools: tuple[Tool, ...]) -> str:
        steps, closers = self._parts
        ending = _closers_rule(lark, closers)
        if steps == [(ENVELOPE,)]:
            gap = GAP if self.opening or self._lead or self.other_lead else ""
            return lark.rule(f"{gap} {self.envelope.rule(lark, tools)} {ending}")
        if ENVELOPE in self.call:
            bodies = [self.envelope.rule(lark, (tool,)) for tool in tools]
        else:
            bodies = self.notation.rules(lark, tools)
        first = steps.index((NAME,)) if (NAME,) in steps else len(steps) - 1
        shared = {
            step: lark.phrase(step, is_spaced=step[0][0] not in '>":') + "?" * (len(step) > 1)
            for step in steps[:-1]
        }
        calls = []
        for tool, body in zip(tools, bodies, strict=True):
            rules = shared | {(NAME,): quoted(tool.name), steps[-1]: f"{GAP} {body}"}
            calls.append(lark.rule(" ".join(rules[step] for step in steps[first:])))
        before = " ".join(shared[step] for step in steps[:first])
        return lark.rule(f"{before} {GAP * self._is_name_spaced} {either(calls)} {ending}")

    @property
    def _is_name_spaced(self) -> bool:
        """Whether white space may come before it, as it cannot within a tag or a string."""
        before = self.call[: self.call.index(NAME)] if NAME in self.call else ()
        return not before or not before[-1].endswith(('"', "=", "."))


def _is_telling(lead: Phrase) -> bool:
    """Whether prose and answers in JSON would not have it by chance."""
    return bool(lead) and (is_markup(lead[0]) or sum(map(str.isalpha, "".join(lead))) > 5)


def _take(reader: Reader, words: Phrase) -> Reading[bool]:
    """As the reader's `take_phrase`, with ids and indexes."""
    start = reader.at
    for word in words:
        if word in _RUNS:
            yield from reader.skip_space()
            yield from reader.take_run(*_RUNS[word])
        elif not (yield from reader.take_spaced(word)):
            reader.at = start
            return False
    return True


def _closers_rule(lark: "Lark", words: Phrase) -> str:
    """A wrapper that was never opened is not closed either."""
    return " ".join(lark.phrase((word,)) + "?" * is_marker(word) for word in words)
