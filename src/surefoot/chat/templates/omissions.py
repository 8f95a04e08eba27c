"""Finds what a template would leave out of a conversation, from a made-up one of the same shape.

Earlier thoughts are the template's to forget.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from surefoot.chat.messages import Message
from surefoot.errors import ChatTemplateError

Shape = tuple[str, ...]  # Each message's role, or CALLS.

CALLS, TOOLS = "<calls>", "<tools>"

_INSTRUCTIONS = ("system", "developer")
_STRETCH = 32
_REPEATS = re.compile(r"(.{1,8}?)\1{2,}", re.DOTALL)
_TAG = re.compile(r"probe(\d+)x", re.IGNORECASE)


def shape_of(messages: Sequence[Message]) -> Shape:
    """What is repeated again and again is there only twice."""
    kinds = [CALLS if "tool_calls" in message else message["role"] for message in messages]
    distinct = list(dict.fromkeys(kinds))
    letters = {kind: chr(at) for at, kind in enumerate(distinct)}
    text = "".join(map(letters.__getitem__, kinds))
    for _ in range(3):  # Results within steps, steps within exchanges, and exchanges.
        text = _REPEATS.sub(r"\1\1", text)
    return tuple(distinct[ord(letter)] for letter in text)


def stretches_of(shape: Shape) -> Iterator[Shape]:
    """Short ones, since some templates' work is quadratic. If they can, they meet at a question."""
    start = 0
    for at, kind in enumerate(shape):
        if at - start >= _STRETCH * (1 if kind == "user" else 2) and kind != "tool":
            yield _from(shape[start : at + 1], start)
            start = at
    yield _from(shape[start:], start)


def conversation_of(shape: Shape) -> list[Message]:
    """Each message has a tag of its own, and each result a call if it follows some."""
    messages: list[Message] = []
    calls: list[Message] | None = None
    for at, kind in enumerate(shape):
        message = {"role": kind, "content": _tag(at)}
        if kind == CALLS:
            calls = [_call(at + 1, _tag(at))]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        elif kind == "tool":
            if calls and shape[at - 1] == "tool":
                calls.append(_call(at, "probe_called"))
            messages.append(message | {"tool_call_id": f"{at:09}"})
        else:
            calls = None
            messages.append(message)
    return messages


def missing_from(prompt: str, shape: Shape) -> frozenset[str]:
    """A late system message that is moved to the front counts, since it would undo the cache."""
    places = {int(tag[1]): tag.start() for tag in _TAG.finditer(prompt)}
    lost = {kind for at, kind in enumerate(shape) if at not in places}
    for at, (before, kind) in enumerate(itertools.pairwise(shape)):
        is_late = kind in _INSTRUCTIONS and before not in _INSTRUCTIONS
        if is_late and places.get(at + 1, 0) < places.get(at, 0):
            lost.add(kind)
    return frozenset(lost)


def refusal(lost: frozenset[str]) -> ChatTemplateError:
    kind = min(lost)
    names = {TOOLS: "the tools", CALLS: "a call to a tool"}
    what = names.get(kind, f"a message with the role {kind!r}")
    return ChatTemplateError(
        f"The model's chat template would leave out {what}, for which it has no place in a "
        "conversation of this shape. Change the roles or their order, or pass a chat_format"
    )


def _from(stretch: Shape, start: int) -> Shape:
    return ("user", *stretch) if start and stretch[0] != "user" else stretch


def _tag(at: int) -> str:
    return f"probe{at}x"


def _call(number: int, name: str) -> Message:
    function = {"name": name, "arguments": {"a": "b"}}
    return {"id": f"{number:09}", "type": "function", "function": function}
