"""Tokenizes a prompt and the choices that may follow it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol

from surefoot.errors import InvalidArgumentError
from surefoot.model.loading import LoadedModel
from surefoot.model.replies import chat_plan, text_prompt
from surefoot.model.requests import CallSettings, ChatRequest
from surefoot.scheduler.cache.sequence import common_prefix
from surefoot.scheduler.picture_rows import Spans
from surefoot.scheduler.request import Request, check_length
from surefoot.text.tokenizer import to_bytes

# Each choice is tokenized with this much of the prompt, and not all of a long one.
_TAIL_BYTES = 256
# If so many tokens before the join are the whole prompt's, the cut has had no effect there.
_AGREEING_TOKENS = 4
# Stands for a reply, to find what a template writes before one.
_PROBE = "Z"


class _Prompt(Protocol):
    tokens: list[int]
    spans: Spans

    def join(self, choice: bytes) -> tuple[int, list[int]]:
        """How many of its tokens stay as they are before the choice, and those that follow."""


def tokenized(
    model: LoadedModel, settings: CallSettings, prompt: object, choices: object
) -> tuple[Request, list[tuple[int, ...]]]:
    """The prompt that all choices follow, and the tokens of each.

    Where a choice merges with the prompt's end, that end becomes part of every choice, so that
    their scores can be compared.
    """
    if isinstance(choices, str | bytes) or not isinstance(choices, Iterable):
        raise InvalidArgumentError(
            f"choices must be a list of strings, or of lists of token ids, not {choices!r}"
        )
    start, joined = _prompt(model, settings, prompt), []
    for index, choice in enumerate(choices):
        try:
            joined.append(_joined(model, start, choice))
        except InvalidArgumentError as error:
            error.args = (f"{error} (in choices[{index}])",)
            raise
    shared = min((kept for kept, _ in joined), default=len(start.tokens))
    request = Request(start.tokens[:shared], max_tokens=0, spans=start.spans)
    return request, [(*start.tokens[shared:kept], *own) for kept, own in joined]


def _joined(model: LoadedModel, prompt: _Prompt, choice: Any) -> tuple[int, list[int]]:
    if isinstance(choice, str | bytes):
        kept, own = prompt.join(to_bytes(choice)) if choice else (0, [])
    elif isinstance(choice, Iterable):
        kept, own = len(prompt.tokens), model.tokenizer.checked(choice)
    else:
        raise InvalidArgumentError(
            f"A choice must be a string or a list of token ids, not {choice!r}"
        )
    if not own:
        raise InvalidArgumentError("A choice must have at least one token, but this one is empty")
    if not kept:
        raise InvalidArgumentError(
            "The choice merges with the prompt's first token, which has no probability: lengthen "
            "the prompt, or give token ids"
        )
    check_length(kept + len(own), model.context.context_length, advice="shorten the choice")
    return kept, own


def _prompt(model: LoadedModel, settings: CallSettings, given: Any) -> _Prompt:
    prompt: _Prompt
    if isinstance(given, ChatRequest):
        prompt = _chat_prompt(model, settings, given)
    elif isinstance(given, str | bytes):
        prompt = _TextPrompt(model, settings, to_bytes(given))
    elif isinstance(given, Iterable) and not isinstance(given, Mapping):
        prompt = _FixedPrompt(
            model, *model.runner.with_held_pictures(model.tokenizer.checked(given))
        )
    else:
        raise InvalidArgumentError(
            f"prompt must be a string, token ids or a list of messages, not {given!r}"
        )
    check_length(len(prompt.tokens), model.context.context_length, spare=1, spans=prompt.spans)
    return prompt


def _chat_prompt(model: LoadedModel, settings: CallSettings, chat: ChatRequest) -> _Prompt:
    """Up to where a reply's own text begins. A template may put a space or a channel's name there,
    which a prompt for generation leaves to the model."""
    *earlier, last = chat.messages
    if not isinstance(last, Mapping) or last.get("role") != "assistant":
        earlier, last = [*earlier, last], {"role": "assistant", "content": ""}
    # A formatter of the caller's may not know how to continue a message.
    if isinstance(begun := last.get("content"), str) and settings.formatter is None:
        probed = replace(chat, messages=[*earlier, {**last, "content": begun + _PROBE}])
        plan = chat_plan(model, settings, probed)
        *tokens, final = plan.prompt
        if (piece := model.tokenizer.piece(final)).endswith(_PROBE.encode()):
            return _FixedPrompt(model, tokens, plan.spans, opening=piece[: -len(_PROBE)])
    plan = chat_plan(model, settings, chat)
    return _FixedPrompt(model, plan.prompt, plan.spans)


class _FixedPrompt:
    """Tokens that no choice changes. Each text follows the `opening`, and is only text."""

    def __init__(
        self, model: LoadedModel, tokens: list[int], spans: Spans, opening: bytes = b""
    ) -> None:
        self.tokens, self.spans = tokens, spans
        self._model, self._opening = model, opening

    def join(self, choice: bytes) -> tuple[int, list[int]]:
        tokenizer, limit = self._model.tokenizer, self._model.context.context_length
        return len(self.tokens), tokenizer.continuation(self._opening + choice, limit=limit)


class _TextPrompt:
    """It is tokenized with each choice as one text, which is how a model has seen such texts."""

    spans: Spans = ()

    def __init__(self, model: LoadedModel, settings: CallSettings, text: bytes) -> None:
        self._model, self._settings = model, settings
        self._text, self._tail = text, text[-_TAIL_BYTES:].lstrip(bytes(range(0x80, 0xC0)))
        self.tokens, self._tail_tokens = self._tokenize(text), self._tokenize(self._tail)

    def join(self, choice: bytes) -> tuple[int, list[int]]:
        tail = self._tail_tokens
        if len(self._text) > _TAIL_BYTES:
            both = self._tokenize(self._tail + choice)
            kept = common_prefix(tail, both)
            ending = tail[kept - _AGREEING_TOKENS :]
            if kept > _AGREEING_TOKENS and self.tokens[-len(ending) :] == ending:
                return len(self.tokens) - len(tail) + kept, both[kept:]
        both = self._tokenize(self._text + choice)
        if not self._text and both[:1] != self.tokens:  # Only an empty prompt gets this BOS.
            return len(self.tokens), both
        return (kept := common_prefix(self.tokens, both)), both[kept:]

    def _tokenize(self, text: bytes) -> list[int]:
        return text_prompt(self._model, self._settings, text)
