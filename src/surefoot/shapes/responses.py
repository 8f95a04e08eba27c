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
        self, model: str, *, is_chat: bool, count: int = 1, choices_per_prompt: int = 1
    ) -> None:
        self._choices = [(ChatChoice if is_chat else TextChoice)(index) for index in range(count)]
        self._choices_per_prompt = choices_per_prompt
        self._kind = "chat.completion" if is_chat else "text_completion"
        self.head: Json = {  # Of each chunk.
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4()}",
            "object": "chat.completion.chunk" if is_chat else self._kind,
            "created": int(time.time()),
            "model": model,
        }
        self._read = self._written = 0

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
        read, written = self._read, self._written
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _count(self, events: Sequence[Event], index: int) -> None:
        if events and isinstance(finish := events[-1], Finish):
            self._read += 0 if index % self._choices_per_prompt else finish.prompt_tokens
            self._written += finish.completion_tokens


def embedding_response(vectors: Iterable[Any], model: str, token_count: int) -> Json:
    data = [{"object": "embedding", "embedding": v, "index": i} for i, v in enumerate(vectors)]
    return list_response("data", data, model, token_count)


def list_response(key: str, items: list[Json], model: str, token_count: int) -> Json:
    usage = {"prompt_tokens": token_count, "total_tokens": token_count}
    return {"object": "list", key: items, "model": model, "usage": usage}
