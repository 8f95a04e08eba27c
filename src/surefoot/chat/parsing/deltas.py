"""The pieces of a chat reply, as they become known."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Content:
    text: str


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class CallStart:
    index: int  # Among the reply's calls.
    id: str
    name: str
    is_custom: bool = False  # Its tool takes free text.


@dataclass(frozen=True)
class CallArguments:
    """Joined, a finished call's texts are a JSON object, or a custom tool's input."""

    index: int
    text: str


Delta = Content | Reasoning | CallStart | CallArguments


def text_of(events: Sequence[object], kind: type[Content | Reasoning]) -> str:
    return "".join(each.text for each in events if isinstance(each, kind))


def calls_in(events: Sequence[object]) -> list[tuple[CallStart, str]]:
    """Each with the text of its arguments."""
    arguments = defaultdict(list)
    for each in events:
        if isinstance(each, CallArguments):
            arguments[each.index].append(each.text)
    return [(e, "".join(arguments[e.index])) for e in events if isinstance(e, CallStart)]
