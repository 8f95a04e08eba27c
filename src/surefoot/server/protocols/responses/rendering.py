"""The core's events as those of a response's stream. A whole response is what they build."""

import itertools
import time
from collections.abc import Iterable

from surefoot.chat.parsing.deltas import CallArguments, CallStart, Content, Reasoning
from surefoot.errors import InvalidArgumentError
from surefoot.model.events import Event, Finish, Logprobs, TokenLogprob
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.openai.errors import error_body
from surefoot.server.protocols.responses.bodies import ResponseBody
from surefoot.server.protocols.responses.output_items import (
    CallItem,
    MessageItem,
    OutputItem,
    SearchItem,
    Step,
    ThoughtItem,
    new_id,
)
from surefoot.server.protocols.responses.tool_bodies import HostedTool
from surefoot.server.protocols.responses.toolbox import SEARCH, Toolbox
from surefoot.server.refusals import RefusalError
from surefoot.shapes.choices import logprob_entries

# Even a stream holds them all, since its last events repeat them.
_MOST_LOGPROBS = 250_000


class Renderer:
    def __init__(self, body: ResponseBody, model: str, toolbox: Toolbox) -> None:
        self._body, self._toolbox = body, toolbox
        self._fields = _first_fields(body, model)
        self._output: list[Json] = []
        self._item: OutputItem | None = None
        self._numbers = itertools.count()
        self._ready: list[Json] = []
        self._held: list[TokenLogprob] = []  # They go out with the next text.
        self._logprob_count = 0

    def response(self) -> Json:
        return self._fields | {"output": list(self._output)}

    def opening(self) -> list[Json]:
        return [self._state("created"), self._state("in_progress")]

    def waiting(self) -> list[Json]:
        """For a stream that is silent. Some clients count only events, and not comments."""
        return [self._state("in_progress")] if self._fields["status"] == "in_progress" else []

    def events(self, events: Iterable[Event]) -> list[Json]:
        for event in events:
            if isinstance(event, Logprobs):
                self._held += event.tokens
            elif isinstance(event, Content):
                self._add_text(event.text)
            elif isinstance(event, Reasoning):
                self._add_thought(event.text)
            elif isinstance(event, CallStart):
                self._open(self._call(event))
            elif isinstance(event, CallArguments):
                self._add(event.text)
            elif isinstance(event, Finish):
                self._finish(event)
        return self._collect()

    def closing(self, *, is_stored: bool) -> list[Json]:
        self._fields["store"] = is_stored
        return [self._state(self._fields["status"])]

    def failure(self, refusal: RefusalError) -> list[Json]:
        """OpenAI's SDK raises at an `error` within an event. Codex reads the failed response."""
        self._close("incomplete")
        error = error_body(refusal)["error"]
        fields = {name: error[name] for name in ("code", "message", "param")}
        self._ready.append(self._event("error", fields | {"error": error}))
        code = "invalid_prompt" if refusal.status == 400 else "server_error"
        self._fields |= {"status": "failed", "error": {"code": code, "message": str(refusal)}}
        return self._collect() + self.closing(is_stored=False)

    def _add_text(self, text: str) -> None:
        if not isinstance(message := self._item, MessageItem):
            if message:
                self._held = _last_tokens(self._held, text)
            self._open(message := MessageItem())
        self._release_logprobs(message)
        self._add(text)

    def _add_thought(self, text: str) -> None:
        body = self._body
        if not isinstance(self._item, ThoughtItem) and body.include_reasoning:
            is_summary = body.reasoning_summary is not None
            self._open(ThoughtItem(is_summary=is_summary, is_packed=body.wants_packed_thoughts))
        if body.include_reasoning:
            self._add(text)
        self._held = []

    def _call(self, start: CallStart) -> OutputItem:
        if (address := self._toolbox.address_of(start.name)) == SEARCH:
            return SearchItem(start.id)
        return CallItem(start.id, address, is_custom=start.is_custom)

    def _release_logprobs(self, message: MessageItem) -> None:
        held, self._held = self._held, []
        self._logprob_count += sum(1 + len(each.top) for each in held)
        if self._logprob_count > _MOST_LOGPROBS:
            raise InvalidArgumentError(
                f"The response would hold more than the limit of {_MOST_LOGPROBS} logprobs: ask "
                "for fewer alternatives or tokens"
            )
        message.logprobs += logprob_entries(held)

    def _finish(self, finish: Finish) -> None:
        status = "incomplete" if finish.reason == "length" else "completed"
        has_answer = self._output or not isinstance(self._item, ThoughtItem | None)
        if status == "completed" and not has_answer:
            self._add_text("")  # Without a message, an agent's loop would ask again.
        if isinstance(self._item, MessageItem):
            self._release_logprobs(self._item)
        self._close(status)
        self._fields |= {"status": status, "usage": _usage(finish)}
        if status == "completed":
            self._fields["completed_at"] = int(time.time())
        else:
            self._fields["incomplete_details"] = {"reason": "max_output_tokens"}

    def _open(self, item: OutputItem) -> None:
        self._close("completed")
        self._item = item
        self._announce("added", item.shape())
        self._take(item, item.opening())

    def _add(self, text: str) -> None:
        assert self._item
        self._take(self._item, self._item.add(text))

    def _close(self, status: str) -> None:
        if item := self._item:
            self._take(item, item.close(status))
            self._announce("done", shape := item.shape())
            self._output.append(shape)
            self._item = None

    def _announce(self, stage: str, shape: Json) -> None:
        fields = {"output_index": len(self._output), "item": shape}
        self._ready.append(self._event(f"response.output_item.{stage}", fields))

    def _take(self, item: OutputItem, steps: list[Step]) -> None:
        place = {"item_id": item.id, "output_index": len(self._output)}
        self._ready += (self._event(f"response.{kind}", place | fields) for kind, fields in steps)

    def _state(self, stage: str) -> Json:
        return self._event(f"response.{stage}", {"response": self.response()})

    def _event(self, kind: str, fields: Json) -> Json:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}

    def _collect(self) -> list[Json]:
        ready, self._ready = self._ready, []
        return ready


def _last_tokens(tokens: list[TokenLogprob], text: str) -> list[TokenLogprob]:
    """Those that spell the text. Any before them closed a thought or a call."""
    start, missing = len(tokens), len(text.encode())
    while start and missing > 0:
        start -= 1
        missing -= len(tokens[start].piece)
    return tokens[start:]


def _first_fields(body: ResponseBody, model: str) -> Json:
    """Mostly the request's, as they will take effect."""
    copied = (
        "instructions", "previous_response_id", "tool_choice", "parallel_tool_calls", "metadata",
        "temperature", "top_p", "top_logprobs", "truncation", "store", "prompt_cache_key",
        "safety_identifier", "user",
    )  # fmt: skip
    tools = (each for each in body.tools if not isinstance(each, HostedTool))
    effort = body.reasoning if isinstance(body.reasoning, str) else body.reasoning_effort
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "in_progress",
        **dict.fromkeys(["completed_at", "error", "incomplete_details", "usage"]),
        **{name: getattr(body, name) for name in copied},
        "background": False,
        "max_output_tokens": body.max_tokens,
        "reasoning": {"effort": effort, "summary": body.reasoning_summary},
        "text": {"format": body.text.format.shown(), "verbosity": body.text.verbosity},
        "tools": [each.model_dump(exclude_none=True) for each in tools],
    }


def _usage(finish: Finish) -> Json:
    return {
        "input_tokens": finish.prompt_tokens,
        # Writing to the cache is no separate cost here.
        "input_tokens_details": {"cached_tokens": finish.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": finish.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": finish.reasoning_tokens},
        "total_tokens": finish.prompt_tokens + finish.completion_tokens,
    }
