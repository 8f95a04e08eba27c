"""From a list of messages to the tokens of a prompt."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from surefoot.chat.formats import FALLBACK, FILE_DEFAULT, TURN_ENDS, chat_templates, find_template
from surefoot.chat.parser import ReplyParser
from surefoot.chat.plan import ChatPlan
from surefoot.errors import InvalidArgumentError, ModelWarning, UnsupportedFeatureError
from surefoot.text.tokenizer import NO_TOKEN, Tokenizer
from surefoot.warn import warn

if TYPE_CHECKING:
    from surefoot.chat.template import ChatTemplate
    from surefoot.generation.grammar import Grammar

Message = Mapping[str, Any]


class ChatPrompter:
    """Templates are compiled on first use, so a broken one fails chat and nothing else."""

    def __init__(self, metadata: Mapping[str, str], tokenizer: Tokenizer) -> None:
        self._sources = chat_templates(metadata)
        self._tokenizer = tokenizer
        self.default_format = FILE_DEFAULT if FILE_DEFAULT in self._sources else None

    def prompt(self, messages: Sequence[Message], chat_format: str | None) -> list[int]:
        is_list = isinstance(messages, Iterable) and not isinstance(messages, str | bytes | Mapping)
        if not is_list or not (plain := [_plain(message) for message in messages]):
            raise InvalidArgumentError("messages must be a list of at least one message")
        chat_format = chat_format or self.default_format
        if chat_format is None:
            warn(
                "The model has no chat template, so it may be a base model that cannot chat. "
                f"Using the {FALLBACK} format; pass chat_format to choose",
                ModelWarning,
            )
        template = _compile(
            find_template(self._sources, chat_format or FALLBACK),
            self._text_of(self._tokenizer.bos),
            self._text_of(self._tokenizer.eos),
        )
        return self._tokenizer.tokenize_prompt(template.render(plain))

    def plan(
        self,
        messages: Sequence[Message],
        *,
        chat_format: str | None,
        formatter: Callable[..., Any] | None = None,
        tools: object = None,
        tool_choice: object = None,
        functions: object = None,
        function_call: object = None,
        response_format: object = None,
        grammar: "Grammar | None" = None,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> ChatPlan:
        return ChatPlan(
            prompt=self.prompt(messages, chat_format),
            stop=self.stop_strings(chat_format),
            stopping_criteria=None,
            grammar=grammar,
            end_tokens=self._tokenizer.end_tokens,
            shown_tokens=frozenset(),
            parser=ReplyParser(),
        )

    def stop_strings(self, chat_format: str | None) -> tuple[str, ...]:
        """A model may spell the end of its turn in pieces, and must if it has no token for it."""
        end = TURN_ENDS.get(chat_format or "") or self._text_of(self._tokenizer.eos)
        return (end,) if end else ()

    def _text_of(self, token: int) -> str:
        piece = b"" if token == NO_TOKEN else self._tokenizer.piece(token, special=True)
        return piece.decode(errors="replace")


@functools.lru_cache(maxsize=16)
def _compile(source: str, bos_token: str, eos_token: str) -> "ChatTemplate":
    from surefoot.chat.template import ChatTemplate  # Jinja is slow to import.

    return ChatTemplate(source, bos_token=bos_token, eos_token=eos_token)


def _plain(message: Message) -> Message:
    """With its content as one string, which is what templates expect."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InvalidArgumentError(f"Each message must be a dict with a 'role', not {message!r}")
    content = message.get("content")
    if content is None and message["role"] in ("user", "system"):
        raise InvalidArgumentError(f"A {message['role']} message needs 'content': {message!r}")
    if isinstance(content, list | tuple):
        content = "".join(map(_part_text, content))
    if not isinstance(content, str | None):
        raise InvalidArgumentError(f"A message's content must be text, not {content!r}")
    return {**message, "content": content or ""}


def _part_text(part: object) -> str:
    if not isinstance(part, Mapping):
        raise InvalidArgumentError(f"Each part of a message must be a dict, not {part!r}")
    if part.get("type") != "text":
        raise UnsupportedFeatureError(
            f"Message parts of type {part.get('type')!r} are not supported"
        )
    if not isinstance(text := part.get("text"), str):
        raise InvalidArgumentError(f"A text part needs 'text': {part!r}")
    return text
