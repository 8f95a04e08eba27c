"""Puts a template's syntax together, and trusts it only if it reads the template's own calls."""

import itertools
import json
import re
from dataclasses import replace

from surefoot.chat.derivation import probes
from surefoot.chat.derivation.arguments import Found, find_notation
from surefoot.chat.derivation.blocks import Blocks
from surefoot.chat.derivation.habits import CallStyle, Habits
from surefoot.chat.derivation.probes import ARGUMENTS as PROBE
from surefoot.chat.derivation.probes import calling
from surefoot.chat.messages import Message
from surefoot.chat.parsing.deltas import Content, calls_in, text_of
from surefoot.chat.parsing.notations.tags import Tags
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.phrases import (
    ARGUMENTS,
    CONTENT,
    ENVELOPE,
    ID,
    INDEX,
    NAME,
    Phrase,
    distinct,
    is_marker,
    is_markup,
    shared_end,
    shared_start,
    without_end,
    words_of,
)
from surefoot.chat.parsing.syntaxes.base import Expected
from surefoot.chat.parsing.syntaxes.calls import CallLayout
from surefoot.chat.parsing.syntaxes.described import Described
from surefoot.chat.tools.choice import choose_tools

_NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")
# Llama 3 may put this before a call, though its template does not.
_PYTHON_TAG = "<|python_tag|>"


def with_calls(blocks: Blocks, habits: Habits) -> Described | None:
    if habits.call_style is None:
        return None
    found = find_notation(lambda arguments: _reply(blocks, calling(arguments)))
    if found is None:
        return None
    turns = [calling(PROBE), *[calling(PROBE, PROBE)] * habits.has_parallel_calls]
    texts = [_reply(blocks, turn) for turn in turns]
    one, *both = (_slotted(text, found, habits.call_style) for text in texts)
    if not (layout := _layout(one, "".join(both), found)):
        return None

    syntax = blocks.syntax
    closing = layout.closing
    if closing and is_marker(closing[-1]) and _has_own_ending(blocks):
        layout = replace(layout, closing=closing[:-1])
        syntax = replace(syntax, end_words=(*syntax.ends, closing[-1]))
        texts = [text.rstrip().removesuffix(closing[-1]) for text in texts]
    if layout.separator[:1] == syntax.content_closers[:1] != ():  # It closes the last call too.
        layout = replace(layout, closing=layout.closing + layout.separator[:1])
    if not syntax.content_openers and layout.call[:1] == syntax.ends[:1]:
        # Calls are a turn of their own, so the end of the content's does not end the reply.
        syntax = replace(syntax, content_closers=layout.call[:1] * 2)
        layout = replace(layout, call=layout.call[1:])
    syntax = _with_content_before(replace(syntax, calls=_finished(layout)), blocks, found, habits)
    inner = (*layout.markup, *syntax.content_closers[1:])
    syntax = replace(syntax, end_words=tuple(word for word in syntax.ends if word not in inner))
    return syntax if all(map(_reads_back, [syntax] * len(texts), texts, (1, 2))) else None


def _reply(blocks: Blocks, turn: Message) -> str:
    """Without the turn's end."""
    text, ending = blocks.calls(turn).rstrip(), blocks.ending.rstrip()
    last = max(map(text.rfind, (*probes.VALUES, *probes.NAMES)))
    if ending and (end := text.find(ending, last)) >= 0:  # It may go on with an empty turn.
        return text[:end]
    return text.removesuffix(shared_end(text, ending))


def _has_own_ending(blocks: Blocks) -> bool:
    """Whether a turn that calls ends with another marker than one that answers."""
    return not words_of(shared_end(blocks.reply(calling(PROBE)).rstrip(), blocks.ending.rstrip()))


def _slotted(text: str, found: Found, style: CallStyle) -> str:
    text = found.slotted(text)
    if style.ids != "named":
        for call in style.applied([calling({}, {})])[0]["tool_calls"]:
            text = text.replace(call["id"], ID)
    return _NUMBER.sub(INDEX, re.sub("|".join(probes.NAMES), NAME, text))


def _layout(one: str, both: str, found: Found) -> CallLayout | None:
    """What two calls have between them tells what belongs to each from what wraps them all."""
    slots = [at for at, each in enumerate(one) if each in (NAME, ID, ARGUMENTS, ENVELOPE)]
    if ENVELOPE not in one and not 0 <= one.find(NAME) < one.find(ARGUMENTS):
        return None
    inner = one[slots[0] : slots[-1] + 1]
    before, *betweens, after = (both if both.count(inner) == 2 else one).split(inner)
    start, end, separator = before, after, ""
    for between in betweens:
        start = shared_end(before, between)
        end = shared_start(after, between.removesuffix(start))
        separator = between.removesuffix(start).removeprefix(end)
    return CallLayout(
        call=words_of(start) + words_of(inner) + words_of(end),
        opening=words_of(before.removesuffix(start)),
        separator=words_of(separator),
        closing=words_of(after.removeprefix(end)),
        notation=found.notation,
        envelope=found.envelope,
    )


def _finished(layout: CallLayout) -> CallLayout:
    if layout.call == (ENVELOPE,) and not layout.opening:
        return replace(layout, other_lead=(_PYTHON_TAG,), separator=layout.separator or (";",))
    if isinstance(tags := layout.notation, Tags):
        closers = (*layout.call[layout.call.index(ARGUMENTS) + 1 :], *layout.closing)
        leads = tuple(lead for lead in layout.leads if lead and is_markup(lead[0]))
        tags = replace(tags, next_closer="".join(closers[:1]), leads=leads)
        return replace(layout, notation=tags)
    return layout


def _with_content_before(
    syntax: Described, blocks: Blocks, found: Found, habits: Habits
) -> Described:
    """Adds how the template writes what is said before a call."""
    assert habits.call_style
    text = _slotted(blocks.reply(calling(PROBE, content=probes.SAID)), found, habits.call_style)
    said = re.match(f"([^{NAME}{ENVELOPE}]*){CONTENT}(.*?)[{NAME}{ID}{ENVELOPE}]", text, re.DOTALL)
    if not said:
        return syntax
    lead = syntax.calls.leads[bool(syntax.calls.other_lead)]
    between: Phrase = without_end(words_of(said[2]), lead)
    if not syntax.content_closers:
        return syntax if syntax.calls.openers else replace(syntax, bridge=between)
    openers = distinct(*syntax.content_openers, words_of(said[1]))
    closers = syntax.content_closers + between[:1]
    ending = words_of(shared_end(blocks.reply(calling(PROBE)), blocks.ending))
    after_calls = itertools.takewhile(lambda word: word not in closers + syntax.ends, ending)
    fillers = distinct(*syntax.fillers, between[1:], tuple(after_calls))
    return replace(syntax, content_openers=openers, content_closers=closers, fillers=fillers)


def _reads_back(syntax: Described, text: str, count: int) -> bool:
    tools = choose_tools(probes.TOOLS, None, None, None, parallel=True)
    parser = ReplyParser(syntax, Expected(tools, thinking=syntax.thinking))
    deltas = parser.feed(text) + parser.finish()
    calls = [(call.name, json.loads(arguments)) for call, arguments in calls_in(deltas)]
    expected = [(name, PROBE) for name in probes.NAMES[:count]]
    return calls == expected and not text_of(deltas, Content)
