"""From Anthropic's messages and blocks to the core's messages."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from surefoot.chat.messages import paragraphs
from surefoot.server.pictures import picture_part
from surefoot.server.protocols.anthropic import bodies
from surefoot.server.protocols.billing_header import without_billing_header
from surefoot.server.protocols.bodies import Json, as_parts
from surefoot.server.protocols.signatures import thought_in


def conversation_of(body: bodies.MessagesBody) -> list[Json]:
    """A late system message stays in its place, so that the prompt before it stays cached."""
    messages = list(_system_turn(body.system))
    for role, group in groupby(_shown(body.messages), lambda message: message.role):
        blocks = [block for message in group for block in message.content]
        messages += _TURNS[role](blocks)
    return without_billing_header(messages)


def _shown(messages: Sequence[bodies.Message]) -> Iterator[bodies.Message]:
    last_user = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    for at, message in enumerate(messages):
        if message.role != "system" or message.clear_at == "never" or at >= last_user:
            yield message


def _system_turn(blocks: Sequence[Any]) -> Iterator[Json]:
    if content := _content(_parts(each for each in blocks if isinstance(each, bodies.Text))):
        yield {"role": "system", "content": content}


def _user_turn(blocks: Sequence[Any]) -> Iterator[Json]:
    """Results come first, since a template expects them straight after their calls."""
    results = [each for each in blocks if isinstance(each, bodies.ToolResult)]
    for result in results:
        opening = ["Error:"] if result.is_error or result.status == "failed" else []
        content = _content([*opening, *_parts(result.content)])
        yield {"role": "tool", "tool_call_id": result.tool_use_id, "content": content}
    content = _content(_parts(each for each in blocks if not isinstance(each, bodies.ToolResult)))
    if content or not results:
        yield {"role": "user", "content": content}


def _assistant_turn(blocks: Sequence[Any]) -> Iterator[Json]:
    thoughts = [each for each in blocks if isinstance(each, bodies.Thinking)]
    thought = paragraphs(*(each.thinking or thought_in(each.signature) for each in thoughts))
    calls = [
        {"id": each.id, "function": {"name": each.name, "arguments": each.input}}
        for each in blocks
        if isinstance(each, bodies.ToolUse)
    ]
    yield {
        "role": "assistant",
        "content": _content(_parts(b for b in blocks if isinstance(b, bodies.Text | bodies.Image))),
        "reasoning_content": thought or None,
        "tool_calls": calls or None,
    }


_TURNS = {"system": _system_turn, "user": _user_turn, "assistant": _assistant_turn}


def _parts(blocks: Iterable[bodies.Readable]) -> Iterator[str | Json]:
    for block in blocks:
        if isinstance(block, bodies.Text):
            yield block.text
        elif isinstance(block, bodies.Image):
            yield picture_part(block.source)
        elif isinstance(block, bodies.Document):
            yield from (block.title, block.context, *_parts(block.source.content))
        elif isinstance(block, bodies.SearchResult):
            yield from (block.title, block.source, *_parts(block.content))
        else:
            yield f"The tool {block.tool_name} can now be called."


def _content(parts: Iterable[str | Json]) -> list[Json] | str:
    return as_parts(filter(None, parts)) or ""
