"""From the core's events to the answers of `/completion` and `/infill`."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from surefoot.chat.parsing import deltas
from surefoot.model.events import Event, Finish, Logprobs, TokenLogprob
from surefoot.model.requests import CompletionRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.llama_server.bodies import CompletionBody, GenerationBody, InfillBody
from surefoot.server.protocols.llama_server.line_limits import LineLimits
from surefoot.server.protocols.llama_server.properties import generation_settings
from surefoot.server.protocols.llama_server.requests import tasks_of
from surefoot.server.supervision.pool import Pool
from surefoot.server.supervision.run import Ticket


async def chunks(
    pool: Pool, entry: Entry, body: CompletionBody | InfillBody
) -> AsyncGenerator[list[Json], None]:
    """Without `stream`, each reply has only its last chunk, which then holds everything."""
    async with pool.running(entry, await tasks_of(pool, entry, body), body.keep_alive) as run:
        await run.accepted()
        yield []
        replies = [_Reply(entry, body, ticket) for ticket in run.tickets]
        async with aclosing(run.events()) as events:
            async for news in events:
                yield [chunk for index, each in news for chunk in replies[index].chunks(each)]
                if all(reply.is_over for reply in replies):
                    return
    yield [chunk for reply in replies for chunk in reply.chunks(reply.ticket.result)]


async def whole(pool: Pool, entry: Entry, body: CompletionBody | InfillBody) -> Json | list[Json]:
    async with aclosing(chunks(pool, entry, body)) as batches:
        answers = [chunk async for batch in batches for chunk in batch]
    answers.sort(key=lambda answer: answer["index"])
    answers = [selected(answer, body.response_fields) for answer in answers]
    return answers[0] if len(answers) == 1 else answers


async def stream(
    pool: Pool, entry: Entry, body: CompletionBody | InfillBody
) -> AsyncGenerator[list[Json], None]:
    async with aclosing(chunks(pool, entry, body)) as batches:
        async for batch in batches:
            yield [selected(each, body.response_fields) if each["stop"] else each for each in batch]


def selected(answer: Json, paths: list[str]) -> Json:
    """A path such as `timings/prompt_n` becomes a key. One that leads nowhere is left out."""
    found = {}
    for path in paths:
        value: Any = answer
        for key in path.split("/"):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            found[path] = value
    return found if paths else answer


class _Reply:
    def __init__(self, entry: Entry, body: GenerationBody, ticket: Ticket) -> None:
        self.ticket, self.is_over = ticket, False
        self._entry, self._body = entry, body
        self._limits = LineLimits(body.n_indent, body.t_max_predict_ms / 1000)
        self._text: list[str] = []
        self._scores: list[TokenLogprob] = []  # Like the tokens, those that have not gone out.
        self._sent_tokens = 0

    def chunks(self, events: list[Event]) -> list[Json]:
        if self.is_over:
            return []
        finish = next((each for each in events if isinstance(each, Finish)), None)
        self._scores += [t for each in events if isinstance(each, Logprobs) for t in each.tokens]
        text = self._limits.passed(deltas.text_of(events, deltas.Content))
        if self._limits.is_reached:
            progress = self.ticket.progress
            finish = Finish("length", len(progress.prompt), len(progress.delivered))
        elif finish:
            text += self._limits.rest()
        self._text.append(text)
        found = [self._chunk(text)] if self._body.stream and (text or self._scores) else []
        self.is_over = finish is not None
        return [*found, self._last(finish)] if finish else found

    def _chunk(self, text: str) -> Json:
        progress, body = self.ticket.progress, self._body
        tokens, self._sent_tokens = progress.delivered[self._sent_tokens :], len(progress.delivered)
        chunk = {
            "index": self.ticket.index,
            "content": text,
            "tokens": tokens if body.stream or body.return_tokens else [],
            "stop": False,
            "id_slot": -1,
            "tokens_predicted": len(progress.delivered),
            "tokens_evaluated": len(progress.prompt),
        }
        if self._scores:
            chunk["completion_probabilities"] = list(map(_probabilities, self._scores))
            self._scores = []
        return chunk | ({"timings": self._timings(0)} if body.timings_per_token else {})

    def _last(self, finish: Finish) -> Json:
        text, task = "".join(self._text), self.ticket.task
        assert isinstance(task, CompletionRequest)
        is_limited = finish.reason == "length" or task.only_echoes
        settings = generation_settings(self._entry, task.options)
        was_asked = self._limits.is_reached or finish.completion_tokens == settings["n_predict"]
        return self._chunk("" if self._body.stream else text) | {
            "stop": True,
            "model": self._body.model or self._entry.name,
            "generation_settings": settings | {"stream": self._body.stream},
            "prompt": task.prompt,
            "has_new_line": "\n" in text,
            "truncated": finish.reason == "length" and not was_asked,
            "stop_type": "limit" if is_limited else "word" if finish.stop_string else "eos",
            "stopping_word": finish.stop_string or "",
            "tokens_cached": finish.cached_tokens,
            "timings": self._timings(finish.cached_tokens),
        }

    def _timings(self, cached: int) -> Json:
        ticket, now = self.ticket, time.monotonic()
        first_token_at = ticket.first_token_at or now
        phases = {
            "prompt": (len(ticket.progress.prompt) - cached, first_token_at - ticket.run.loaded_at),
            "predicted": (len(ticket.progress.delivered), now - first_token_at),
        }
        timings: Json = {"cache_n": cached}
        for name, (count, seconds) in phases.items():
            milliseconds = max(1000 * seconds, 0.001)
            timings |= {f"{name}_n": count, f"{name}_ms": milliseconds}
            timings[f"{name}_per_token_ms"] = milliseconds / max(count, 1)
            timings[f"{name}_per_second"] = 1000 * count / milliseconds
        return timings


def _probabilities(token: TokenLogprob) -> Json:
    own, *top = (
        {"id": id, "token": piece.decode(errors="ignore"), "bytes": list(piece), "logprob": score}
        for id, (piece, score) in zip(
            token.ids, [(token.piece, token.logprob), *token.top], strict=True
        )
    )
    return own | {"top_logprobs": top}
