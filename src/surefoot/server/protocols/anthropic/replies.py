"""From the core's events to Anthropic's, and to the message that those add up to."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pydantic_core

from surefoot.chat.parsing.deltas import CallArguments, CallStart, Content, Reasoning
from surefoot.model.events import Event, Finish
from surefoot.model.requests import ChatRequest
from surefoot.server.protocols.anthropic.bodies import MessagesBody
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.signatures import signature_of

# For each type of block, the type of its deltas and their key.
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


class Renderer:
    """Of one reply. Once it has been given the finish, `message` is whole."""

    def __init__(self, model: str, body: MessagesBody, task: ChatRequest) -> None:
        self._body, self._max_tokens = body, task.options.max_tokens
        self._has_thinking = task.template_kwargs["enable_thinking"]
        self._open: Json | None = None  # The block that is being written, as it began.
        self._texts: list[str] = []  # Of that block.
        self.message: Json = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
        }

    def opening(self, prompt_tokens: int) -> Json:
        """How much of the prompt is cached shows only later."""
        message = self.message | {"content": [], "usage": _usage(prompt_tokens)}
        return {"type": "message_start", "message": message}

    def events(self, events: Iterable[Event]) -> list[Json]:
        return [each for event in events for each in self._events_of(event)]

    def _events_of(self, event: Event) -> Iterator[Json]:
        if isinstance(event, Finish):
            yield from self._close()
            yield from self._ending(event)
        elif self._body.max_tokens == 0:
            return
        elif isinstance(event, CallStart):
            call = {"type": "tool_use", "id": event.id, "name": event.name, "input": {}}
            yield from self._begin(call)
        elif isinstance(event, CallArguments):
            yield from self._write(event.text)
        elif isinstance(event, Content):
            yield from self._write_in({"type": "text", "text": ""}, event.text)
        elif isinstance(event, Reasoning) and self._has_thinking:
            thinking = {"type": "thinking", "thinking": "", "signature": ""}
            yield from self._write_in(thinking, event.text)

    def _write_in(self, block: Json, text: str) -> Iterator[Json]:
        if text and self._open != block:
            yield from self._begin(block)
        yield from self._write(text)

    def _begin(self, block: Json) -> Iterator[Json]:
        yield from self._close()
        self._open, self._texts = block, []
        yield self._of_block("content_block_start", content_block=block)

    def _write(self, text: str) -> Iterator[Json]:
        if not (text and self._open):
            return
        self._texts.append(text)
        kind, key = _DELTAS[self._open["type"]]
        if key != "thinking" or self._body.include_reasoning:
            yield self._of_block("content_block_delta", delta={"type": kind, key: text})

    def _close(self) -> Iterator[Json]:
        if not self._open:
            return
        block, text, self._open = self._open, "".join(self._texts), None
        if block["type"] == "thinking":
            shown, hidden = (text, "") if self._body.include_reasoning else ("", text)
            block = block | {"thinking": shown, "signature": signature_of(hidden)}
            delta = {"type": "signature_delta", "signature": block["signature"]}
            yield self._of_block("content_block_delta", delta=delta)
        else:
            block = block | ({"text": text} if block["type"] == "text" else {"input": _input(text)})
        yield self._of_block("content_block_stop")
        self.message["content"].append(block)

    def _of_block(self, kind: str, **fields: Json) -> Json:
        return {"type": kind, "index": len(self.message["content"]), **fields}

    def _ending(self, finish: Finish) -> Iterator[Json]:
        reason = self._stop_reason(finish)
        sequence = finish.stop_string if reason == "stop_sequence" else None
        delta = {"stop_reason": reason, "stop_sequence": sequence}
        usage = _usage(finish.prompt_tokens, finish.cached_tokens)
        if self._body.max_tokens != 0:
            usage["output_tokens"] = finish.completion_tokens
            usage["output_tokens_details"] = {"thinking_tokens": finish.reasoning_tokens}
        self.message |= delta | {"usage": usage}
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}

    def _stop_reason(self, finish: Finish) -> str:
        if self._body.max_tokens == 0:
            return "max_tokens"
        if finish.reason == "length":
            is_asked = finish.completion_tokens == self._max_tokens
            return "max_tokens" if is_asked else "model_context_window_exceeded"
        if finish.reason == "tool_calls":
            return "tool_use"
        return "stop_sequence" if finish.stop_string in (self._body.stop or ()) else "end_turn"


def _usage(prompt_tokens: int, cached_tokens: int = 0) -> Json:
    """The three counts of the input add up to the prompt."""
    return {
        "input_tokens": prompt_tokens - cached_tokens,
        "cache_read_input_tokens": cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": 0,
    }


def _input(arguments: str) -> Any:
    """A call that was cut off keeps the arguments that are whole, as in the SDK's streams."""
    with suppress(ValueError):
        return json.loads(arguments)
    with suppress(ValueError):
        return pydantic_core.from_json(arguments, allow_partial=True)
    return {}
