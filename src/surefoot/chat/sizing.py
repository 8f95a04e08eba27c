"""Refuses a conversation that is far too long, before anything is spent on rendering it."""

from collections.abc import Iterator, Mapping, Sequence

from surefoot.chat.markers import guarded_length
from surefoot.chat.messages import Message
from surefoot.chat.tools.choice import Tool
from surefoot.errors import ContextOverflowError
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.unicode import mended

# A template may forget earlier thoughts, and shorten a tool's schema. All that it is given may
# come to this many characters for each token of the context, and to the second number in any case.
_CHARACTERS_PER_TOKEN = 64
_ALWAYS_ALLOWED = 2 << 20


def check_size(
    messages: Sequence[Message], tools: Sequence[Tool], tokenizer: Tokenizer, context_length: int
) -> None:
    """Each message, call and tool takes at least a token."""
    turns = sum(len(message.get("tool_calls", ())) or 1 for message in messages)
    if (count := turns + len(tools)) > context_length:
        raise _overflow(f"{count:,} messages, calls and tools", context_length)
    most = max(_CHARACTERS_PER_TOKEN * context_length, _ALWAYS_ALLOWED)
    texts = list(_texts([messages, [tool.definition for tool in tools]]))
    if sum(map(guarded_length, texts)) > most:
        raise _overflow(f"{sum(map(len, texts)):,} characters", context_length)
    shown = [message["content"] for message in messages if message["role"] != "assistant"]
    shown += (f"{tool.name} {tool.description}" for tool in tools)
    tokenizer.check_fits(mended("\n".join(text.strip() for text in shown)), context_length)


def _texts(value: object) -> Iterator[str]:
    waiting, seen = [value], set()
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))  # A caller's own objects may hold themselves.
            waiting += [*value, *value.values()] if isinstance(value, Mapping) else value


def _overflow(amount: str, context_length: int) -> ContextOverflowError:
    cure = "shorten the conversation, or load the model with a larger n_ctx"
    return ContextOverflowError.of(f"for {amount}", context_length, cure)
