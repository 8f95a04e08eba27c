"""Keeps a long conversation cheap in a template that goes through all messages for each one."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from surefoot.chat.messages import Message, with_one_call_per_turn
from surefoot.chat.templates import omissions
from surefoot.chat.templates.formatters import ChatFormatter, TemplateFormatter
from surefoot.errors import ChatTemplateError, SurefootError

_WINDOW = 32  # In messages.
_FEW = 4 * _WINDOW
_NOTICEABLE_STEPS = 1_000_000

# Made-up conversations, as a start and a part that is repeated.
_PATTERNS = (
    (("user",), ("assistant", "user")),
    (("user",), (omissions.CALLS, "tool")),
    (("user", omissions.CALLS), ("tool", "tool")),
)


def quickest_formatter(
    template: TemplateFormatter, twin: ChatFormatter | None, arguments: Mapping[str, Any]
) -> ChatFormatter:
    """`twin` is the family's built-in format, whose work is linear. It stands in only if it
    renders every stretch of this conversation exactly as the template does."""
    from surefoot.chat.templates.sandbox.budget import MOST_STEPS_FOR_PAIRS  # It imports Jinja.

    count = len(arguments["messages"])
    if count <= _FEW or (steps := _steps_per_pair(template) * count**2) < _NOTICEABLE_STEPS:
        return template
    if twin and all(_agree(template, twin, each) for each in _stretches(arguments)):
        return twin
    if steps > MOST_STEPS_FOR_PAIRS:
        most = int((MOST_STEPS_FOR_PAIRS / _steps_per_pair(template)) ** 0.5)
        raise ChatTemplateError(
            f"The model's chat template goes through the whole conversation for each message, so "
            f"it takes at most {most:,} messages, not {count:,}. Shorten the conversation, or pass "
            "the chat_format of the model's family"
        )
    return template


@functools.lru_cache(maxsize=16)
def _steps_per_pair(template: TemplateFormatter) -> float:
    """The coefficient of the square, from three lengths."""
    costs = [0.0]
    for start, part in _PATTERNS:
        shapes = (start + part * (_WINDOW // 8 * times) for times in (1, 2, 3))
        try:
            short, middle, long = (template.steps(omissions.conversation_of(s)) for s in shapes)
        except ChatTemplateError:
            continue
        costs.append((long - 2 * middle + short) / (2 * (_WINDOW // 4) ** 2))
    return max(costs)


def _stretches(arguments: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    messages = arguments["messages"]
    shape = omissions.shape_of(messages)[:_WINDOW]
    yield {**arguments, "messages": omissions.conversation_of(shape), "tools": None}
    for number, window in enumerate(_windows(with_one_call_per_turn(messages))):
        yield {**arguments, "messages": window, "tools": None if number else arguments["tools"]}


def _windows(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """A result stays with its call."""
    window: list[Message] = []
    for message in messages:
        if len(window) >= _WINDOW * (2 if message["role"] == "tool" else 1):
            yield window
            window = []
        window.append(message)
    yield window


def _agree(one: ChatFormatter, other: ChatFormatter, arguments: Mapping[str, Any]) -> bool:
    try:
        return one(**arguments).prompt == other(**arguments).prompt
    except SurefootError:
        return False
