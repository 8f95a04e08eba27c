"""From the library's chunks to Ollama's lines."""

import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone

from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.ollama.bodies import ChatBody, GenerateBody
from surefoot.server.protocols.ollama.requests import task_of
from surefoot.server.supervision.pool import Pool
from surefoot.server.supervision.run import Run


@dataclass
class _Said:
    """Some of a reply, or all of it."""

    content: str = ""
    thinking: str = ""
    calls: list[Json] = field(default_factory=list)  # Their arguments are still text.
    logprobs: list[Json] = field(default_factory=list)
    finish_reason: str | None = None

    def add(self, choice: Json) -> None:
        delta = choice.get("delta", {})
        self.content += choice.get("text") or delta.get("content", "")
        self.thinking += delta.get("reasoning_content", "")
        self.logprobs += _logprobs(choice["logprobs"])
        self.finish_reason = choice["finish_reason"]
        for call in delta.get("tool_calls", ()):
            if "id" in call:
                function = call["function"] | {"index": call["index"]}
                self.calls.append({"id": call["id"], "function": function})
            else:
                self.calls[-1]["function"]["arguments"] += call["function"]["arguments"]


async def lines(
    pool: Pool, entry: Entry, body: ChatBody | GenerateBody
) -> AsyncGenerator[list[Json], None]:
    """Without `stream`, there is only the last line, which then holds everything."""
    if not (
        body.messages if isinstance(body, ChatBody) else body.prompt or body.suffix or body.images
    ):
        reason = await _load_or_unload(pool, entry, body.keep_alive)
        yield [_line(entry, body, _Said()) | {"done": True, "done_reason": reason}]
        return

    said = _Said()
    async with pool.running(entry, [task_of(entry, body)], body.keep_alive) as run:
        await run.accepted()
        yield []
        async for news in run.chunks():
            batch = []
            for _, chunk in news:
                said.add(chunk["choices"][0])
                if body.stream and (said.content or said.thinking):
                    batch.append(_line(entry, body, replace(said, calls=[])))
                    said = _Said(calls=said.calls)
            yield batch

    # Calls go out whole. Clients look for them in a line that is not the last.
    ending = _ending(run, said.finish_reason, body)
    if body.stream and said.calls:
        yield [_line(entry, body, said), _line(entry, body, _Said()) | ending]
    else:
        yield [_line(entry, body, said) | ending]


async def whole(pool: Pool, entry: Entry, body: ChatBody | GenerateBody) -> Json:
    async with aclosing(lines(pool, entry, body)) as batches:
        [line] = [line async for batch in batches for line in batch]
    if isinstance(body, ChatBody):  # TaskWeaver reads it from a chat's reply too.
        line["response"] = line["message"]["content"]
    return line


def durations(run: Run) -> Json:
    return {
        "total_duration": _nanoseconds(time.monotonic() - run.started_at),
        "load_duration": _nanoseconds(run.loaded_at - run.started_at),
    }


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat().replace("+00:00", "Z")


async def _load_or_unload(pool: Pool, entry: Entry, keep_alive: float | None) -> str:
    if keep_alive == 0:
        await pool.unload(entry)
        return "unload"
    await pool.load(entry, keep_alive)
    return "load"


def _line(entry: Entry, body: ChatBody | GenerateBody, said: _Said) -> Json:
    line: Json = {"model": body.model or entry.name, "created_at": timestamp(time.time())}
    thought = {"thinking": said.thinking} if said.thinking and body.think is not False else {}
    if isinstance(body, GenerateBody):
        line |= {"response": said.content, **thought}
    else:
        line["message"] = {"role": "assistant", "content": said.content, **thought}
        if calls := list(filter(None, map(_finished_call, said.calls))):
            line["message"]["tool_calls"] = calls
    if said.logprobs:
        line["logprobs"] = said.logprobs
    return line | {"done": False}


def _finished_call(call: Json) -> Json | None:
    """None for one that was cut off, which the reason `length` owns up to."""
    try:
        arguments = json.loads(call["function"]["arguments"])
    except ValueError:
        return None
    return call | {"function": call["function"] | {"arguments": arguments}}


def _ending(run: Run, finish_reason: str | None, body: ChatBody | GenerateBody) -> Json:
    [ticket], now = run.tickets, time.monotonic()
    progress, first_token_at = ticket.progress, ticket.first_token_at or now
    ending = durations(run) | {
        "done": True,
        "done_reason": "length" if finish_reason == "length" else "stop",
        "prompt_eval_count": len(progress.prompt),
        "prompt_eval_duration": _nanoseconds(first_token_at - run.loaded_at),
        "eval_count": len(progress.delivered),
        "eval_duration": _nanoseconds(now - first_token_at),
    }
    if isinstance(body, GenerateBody) and not body.raw:
        ending["context"] = progress.prompt + progress.delivered
    return ending


def _logprobs(given: Json | None) -> list[Json]:
    """Ollama's have the shape of OpenAI's chat, also for a raw prompt."""
    if not given or "content" in given:
        return given["content"] if given else []
    rows = zip(given["tokens"], given["token_logprobs"], given["top_logprobs"], strict=True)
    return [
        {
            "token": token,
            "logprob": logprob,
            "top_logprobs": [{"token": text, "logprob": value} for text, value in top.items()],
        }
        for token, logprob, top in rows
    ]


def _nanoseconds(seconds: float) -> int:
    return max(round(seconds * 1e9), 1)  # Clients divide by it.
