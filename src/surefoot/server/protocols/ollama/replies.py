"""From the core's events to Ollama's lines."""

import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from surefoot.chat.parsing import deltas
from surefoot.chat.parsing.deltas import CallArguments, CallStart, Content, Reasoning
from surefoot.model.events import Event, Finish, Logprobs
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json, timestamp
from surefoot.server.protocols.ollama.bodies import ChatBody, GenerateBody
from surefoot.server.protocols.ollama.requests import task_of
from surefoot.server.supervision.pool import Pool
from surefoot.server.supervision.run import Run
from surefoot.shapes.choices import logprob_entries


async def lines(
    pool: Pool, entry: Entry, body: ChatBody | GenerateBody
) -> AsyncGenerator[list[Json], None]:
    """Without `stream`, there is only the last line, which then holds everything."""
    if not (
        body.messages if isinstance(body, ChatBody) else body.prompt or body.suffix or body.images
    ):
        reason = await _load_or_unload(pool, entry, body.keep_alive)
        yield [_line(entry, body, []) | {"done": True, "done_reason": reason}]
        return

    unsent: list[Event] = []
    calls: list[Event] = []
    async with pool.running(entry, [task_of(entry, body)], body.keep_alive) as run:
        await run.accepted()
        yield []
        async for news in run.events():
            batch = []
            for event in (event for _, events in news for event in events):
                (calls if isinstance(event, CallStart | CallArguments) else unsent).append(event)
                if isinstance(event, Content | Reasoning) and event.text:
                    batch.append(_line(entry, body, unsent))
                    unsent = []
            yield batch

    # Calls go out whole. Clients look for them in a line that is not the last.
    *rest, finish = unsent if body.stream else run.tickets[0].result
    assert isinstance(finish, Finish)
    line, ending = _line(entry, body, rest + calls), _ending(run, finish, body)
    if not all(_finished_call(*each) for each in deltas.calls_in(rest + calls)):
        ending["done_reason"] = "length"  # Even if the model ended its turn there.
    yield [line, _line(entry, body, []) | ending] if calls else [line | ending]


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


async def _load_or_unload(pool: Pool, entry: Entry, keep_alive: float | None) -> str:
    if keep_alive == 0:
        await pool.unload(entry)
        return "unload"
    await pool.load(entry, keep_alive)
    return "load"


def _line(entry: Entry, body: ChatBody | GenerateBody, events: list[Event]) -> Json:
    line: Json = {"model": body.model or entry.name, "created_at": timestamp(time.time())}
    content, thinking = deltas.text_of(events, Content), deltas.text_of(events, Reasoning)
    is_wanted = body.template_variables().get("enable_thinking", True) and body.include_reasoning
    thought = {"thinking": thinking} if thinking and is_wanted else {}
    if isinstance(body, GenerateBody):
        line |= {"response": content, **thought}
    else:
        line["message"] = {"role": "assistant", "content": content, **thought}
        if calls := list(filter(None, (_finished_call(*each) for each in deltas.calls_in(events)))):
            line["message"]["tool_calls"] = calls
    if tokens := [token for each in events if isinstance(each, Logprobs) for token in each.tokens]:
        line["logprobs"] = logprob_entries(tokens)
    return line | {"done": False}


def _finished_call(call: CallStart, arguments: str) -> Json | None:
    """None for one that was cut off, which the reason `length` owns up to."""
    try:
        function = {"name": call.name, "arguments": json.loads(arguments), "index": call.index}
    except ValueError:
        return None
    return {"id": call.id, "function": function}


def _ending(run: Run, finish: Finish, body: ChatBody | GenerateBody) -> Json:
    [ticket], now = run.tickets, time.monotonic()
    progress, first_token_at = ticket.progress, ticket.first_token_at or now
    ending = durations(run) | {
        "done": True,
        "done_reason": "length" if finish.reason == "length" else "stop",
        "prompt_eval_count": finish.prompt_tokens,
        "prompt_eval_cached_count": finish.cached_tokens,
        "prompt_eval_duration": _nanoseconds(first_token_at - run.loaded_at),
        "eval_count": finish.completion_tokens,
        "eval_duration": _nanoseconds(now - first_token_at),
    }
    if isinstance(body, GenerateBody) and not body.raw:
        # A picture's rows stay as -1, so that a follow-up is refused, and not answered blindly.
        ending["context"] = [max(id, -1) for id in progress.prompt] + progress.delivered
    return ending


def _nanoseconds(seconds: float) -> int:
    return max(round(seconds * 1e9), 1)  # Clients divide by it.
