"""OpenAI's responses, which are llama-cpp-python's too."""

import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from surefoot.model.events import Event, Finish
from surefoot.shapes.choices import ChatChoice, Json, TextChoice


class Responder:
    """Renders the replies to one request. Each run of `choices_per_prompt` has one prompt."""

    def __init__(
        self,
        model: str,
        *,
        is_chat: bool,
        count: int = 1,
        choices_per_prompt: int = 1,
        is_extended: bool = False,
    ) -> None:
        """The library's are not extended, since its users add up or compare a reply's `usage`."""
        kind = ChatChoice if is_chat else TextChoice
        self._choices = [kind(index, is_extended=is_extended) for index in range(count)]
        self._is_extended = is_extended
        self._choices_per_prompt = choices_per_prompt
        self._kind = "chat.completion" if is_chat else "text_completion"
        self.head: Json = {  # Of each chunk.
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4()}",
            "object": "chat.completion.chunk" if is_chat else self._kind,
            "created": int(time.time()),
            "model": model,
        }
        self._finishes: dict[int, list[Finish]] = {}  # By the index of their prompt.

    def chunks(self, events: list[Event], index: int = 0) -> list[Json]:
        self._count(events, index)
        return [{**self.head, "choices": [each]} for each in self._choices[index].chunks(events)]

    def whole(self, *replies: Sequence[Event]) -> Json:
        choices = []
        for index, events in enumerate(replies):
            self._count(events, index)
            choices.append(self._choices[index].whole(events))
        return self.head | {"object": self._kind, "choices": choices, "usage": self.usage()}

    def usage(self) -> Json:
        """Of the replies that have finished."""
        prompts = self._finishes.values()
        finishes = [finish for choices in prompts for finish in choices]
        read = sum(choices[0].prompt_tokens for choices in prompts)
        written = sum(finish.completion_tokens for finish in finishes)
        usage: Json = {"prompt_tokens": read, "completion_tokens": written}
        usage["total_tokens"] = read + written
        if self._is_extended:
            # One choice evaluates a prompt, and the others then find it cached.
            cached = sum(min(finish.cached_tokens for finish in choices) for choices in prompts)
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
            thought = sum(finish.reasoning_tokens for finish in finishes)
            usage["completion_tokens_details"] = {"reasoning_tokens": thought}
        return usage

    def _count(self, events: Sequence[Event], index: int) -> None:
        if events and isinstance(finish := events[-1], Finish):
            self._finishes.setdefault(index // self._choices_per_prompt, []).append(finish)


def embedding_response(vectors: Iterable[Any], model: str, token_count: int) -> Json:
    data = [{"object": "embedding", "embedding": v, "index": i} for i, v in enumerate(vectors)]
    return list_response("data", data, model, token_count)


def list_response(key: str, items: list[Json], model: str, token_count: int) -> Json:
    usage = {"prompt_tokens": token_count, "total_tokens": token_count}
    return {"object": "list", key: items, "model": model, "usage": usage}
