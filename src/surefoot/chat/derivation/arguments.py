"""Finds the notation of a call's arguments, and puts a slot in their place."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.chat.derivation.probes import ARGUMENTS as PROBE
from surefoot.chat.derivation.probes import KEYS, NAMES, VALUES
from surefoot.chat.parsing.notations.base import ArgumentNotation
from surefoot.chat.parsing.notations.json_text import Json
from surefoot.chat.parsing.notations.literals import Literals
from surefoot.chat.parsing.notations.tags import Tags
from surefoot.chat.parsing.phrases import (
    ARGUMENTS,
    ENVELOPE,
    distinct,
    shared_end,
    shared_start,
    words_of,
)
from surefoot.chat.parsing.syntaxes.envelopes import Envelope
from surefoot.util.interrupts import reraise_interrupt

# The text of one call with these arguments.
Renderer = Callable[[Mapping[str, Any]], str]

_LITERAL = re.compile(rf"""([({{])\s*['"]?{KEYS[0]}['"]?\s*([:=])\s*(\S+?){VALUES[0]}\3\s*[)}}]""")
_OTHER_VALUES = (7654321, 7654321.5, False, None, ["a"], {"a": 1})
_OTHER_START = re.compile(r"""7654321|\[\s*["']a|\{\s*["']a|(?<!["'])\b([Ff]alse|null|None)\b""")
_AWKWARD = f"{VALUES[0]}<&\n{VALUES[1]}"


@dataclass(frozen=True)
class Found:
    slotted: Callable[[str], str]  # Replaces the probe's arguments, in each call of a text.
    notation: ArgumentNotation = Json()  # noqa: RUF009 (it is frozen)
    envelope: Envelope = Envelope()  # noqa: RUF009 (it is frozen)


def find_notation(render: Renderer) -> Found | None:
    text = render(PROBE)
    if objects := _json_objects(text):
        value = objects[0][2]
        return Found(_with_json_slots, envelope=Envelope() if value == PROBE else _envelope(value))
    if literal := _LITERAL.search(text):
        opener, assign, quote = literal.groups()
        notation = Literals(opener, assign, "" if quote in "\"'" else quote)
        return Found(lambda calls: _LITERAL.sub(ARGUMENTS, calls), notation)
    return _tags(render)


def _json_objects(text: str) -> list[tuple[int, int, dict[str, Any]]]:
    """Those that are the probe's arguments, or hold them beside a name."""
    objects, end = [], 0
    for brace in re.finditer("{", text):
        try:
            value, stop = json.JSONDecoder().raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            reraise_interrupt()
            continue
        members = list(value.values())
        is_envelope = PROBE in members and any(name in members for name in NAMES)
        if brace.start() >= end and (is_envelope or value == PROBE):
            objects.append((brace.start(), end := stop, value))
    return objects


def _with_json_slots(text: str) -> str:
    for start, end, value in reversed(_json_objects(text)):
        text = text[:start] + (ARGUMENTS if value == PROBE else ENVELOPE) + text[end:]
    return text


def _envelope(call: dict[str, Any]) -> Envelope:
    keys, values = tuple(call), list(call.values())
    name = next(at for at, value in enumerate(values) if value in NAMES)
    arguments = values.index(PROBE)
    others = [(at, key) for at, key in enumerate(keys) if at not in (name, arguments)]
    before = tuple(key for at, key in others if at < arguments)
    after = tuple(key for at, key in others if at > arguments)
    return Envelope(keys[name], keys[arguments], before, after)


def _tags(render: Renderer) -> Found | None:
    last, parts = render(dict(zip(KEYS, VALUES, strict=True))).rpartition(NAMES[0])[2], []
    for word in (KEYS[0], VALUES[0], KEYS[1], VALUES[1]):
        before, found, last = last.partition(word)
        if not found:
            return None
        parts.append(before)
    after_name, opener, between, _ = parts
    without_any = render({}).rpartition(NAMES[0])[2]
    openers = (
        shared_end(after_name, between),
        after_name[len(shared_start(after_name, without_any)) :],
    )
    key_opener = min(openers, key=len).strip()
    closing = shared_start(between.removesuffix(key_opener), last).rstrip()
    if not (key_opener and words_of(opener) and closing and words_of(last[len(closing) :])):
        return None

    pad = opener[len(opener.rstrip()) :], _indent(closing)
    awkward, *others = (
        render({KEYS[0]: value}).rpartition(KEYS[0])[2] for value in (_AWKWARD, *_OTHER_VALUES)
    )
    starts = [_OTHER_START.search(text) for text in others]
    other_openers = distinct(*(words_of(each.string[: each.start()]) for each in starts if each))
    wrapper = re.match(
        f"{re.escape(opener)}(.+){re.escape(_AWKWARD)}(.+?){re.escape(closing)}", awkward, re.DOTALL
    )
    tags = Tags(
        key_opener,
        text_opener=words_of(opener),
        other_openers=other_openers or (words_of(opener),),
        closer=closing.strip(),
        end=words_of(last[len(closing) :])[0],
        gaps=tuple(dict.fromkeys(_indent(text[len(closing) :]) for text in (between, last))),
        pad=pad,
        wrapper=(wrapper[1], wrapper[2]) if wrapper else None,
        is_python=any("['a']" in text for text in others),
    )
    one = re.escape(f"{key_opener}{KEYS[0]}{opener}{VALUES[0]}{closing}")
    arguments = re.compile(rf"{one}\s*{re.escape(tags.end)}")
    return Found(lambda calls: arguments.sub(ARGUMENTS, calls), tags)


def _indent(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]
