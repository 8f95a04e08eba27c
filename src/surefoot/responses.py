"""Replies in llama-cpp-python's shapes, which are OpenAI's."""

import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from surefoot.generation.job import Job

Response = dict[str, Any]


class Responder:
    """Wraps one job's text, whole or as it comes."""

    def __init__(self, job: Job, text: Generator[str, None, None], model: str) -> None:
        self._job = job
        self._text = text
        self._model = model
        self._id = uuid.uuid4()
        self._created = int(time.time())

    def completion(self, echo: str) -> Response:
        text = echo + "".join(self._text)
        return self._whole("cmpl", "text_completion", text=text)

    def completion_chunks(self, echo: str) -> Iterator[Response]:
        with closing(self._text):
            if echo:
                yield self._wrap("cmpl", "text_completion", text=echo)
            for text in self._text:
                yield self._wrap("cmpl", "text_completion", text=text)
        yield self._wrap("cmpl", "text_completion", text="", finish_reason=self._job.finish_reason)

    def chat_completion(self) -> Response:
        message = {"role": "assistant", "content": "".join(self._text)}
        return self._whole("chatcmpl", "chat.completion", message=message)

    def chat_chunks(self) -> Iterator[Response]:
        kind = ("chatcmpl", "chat.completion.chunk")
        with closing(self._text):
            yield self._wrap(*kind, delta={"role": "assistant"})
            for text in self._text:
                yield self._wrap(*kind, delta={"content": text})
        yield self._wrap(*kind, delta={}, finish_reason=self._job.finish_reason)

    def _whole(self, prefix: str, kind: str, **choice: object) -> Response:
        request = self._job.request
        usage = {
            "prompt_tokens": len(request.prompt),
            "completion_tokens": len(request.delivered),
            "total_tokens": request.length,
        }
        response = self._wrap(prefix, kind, **choice, finish_reason=self._job.finish_reason)
        return response | {"usage": usage}

    def _wrap(self, prefix: str, kind: str, **choice: object) -> Response:
        return {
            "id": f"{prefix}-{self._id}",
            "object": kind,
            "created": self._created,
            "model": self._model,
            "choices": [{"index": 0, "logprobs": None, "finish_reason": None, **choice}],
        }
