"""Whole and streamed answers."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from starlette.types import Receive, Scope, Send

from surefoot.server.refusals import RefusalError
from surefoot.server.service import Service

# Proxies and clients give up on a stream that is silent for long, as one is in a queue.
_PING_SECONDS = 15

# Gives lists of objects to send. Its first list comes once the request is known to be good.
Batches = AsyncGenerator[list[Any], None]

# ASCII, since a path or a model's call may hold half a surrogate pair.
_encode = json.JSONEncoder(separators=(",", ":")).encode


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(_encode(content), status, headers, "application/json")


@dataclass(frozen=True)
class Framing:
    media_type: str
    line: str  # With a place for an object's JSON.
    error: Callable[[RefusalError], object]
    ending: str = ""  # Only of a stream that is whole.
    ping: str = ""
    names_events: bool = False  # Each line follows one that names its object's `type`.
    pings_first: bool = False  # A long wait for the first batch starts the stream too.


class Streamed(Response):
    """A failure before the stream has started has its own status. A later one is the last line."""

    def __init__(
        self, batches: Batches, framing: Framing, waiting: Callable[[], list[Any]] | None = None
    ) -> None:
        """`waiting` gives objects to send in place of the framing's ping."""
        self._waiting = waiting
        self.background = None
        self.status_code, self.media_type = 200, framing.media_type
        self.init_headers({"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
        self._batches = batches
        self._framing = framing
        self._is_quiet = self._is_started = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._batches) as batches:
            pings = asyncio.create_task(self._ping(send))
            try:
                async for batch in batches:
                    await self._write(send, self._lines(batch))
                ending = self._framing.ending
            except Exception as error:
                if not self._is_started:
                    raise
                ending = self._lines([self._framing.error(RefusalError.of(error))])
            finally:
                pings.cancel()
        await send({"type": "http.response.body", "body": ending.encode()})

    def _lines(self, batch: list[Any]) -> str:
        line = self._framing.line
        if self._framing.names_events:
            return "".join(f"event: {each['type']}\n{line % _encode(each)}" for each in batch)
        return "".join(line % _encode(each) for each in batch)

    async def _write(self, send: Send, text: str) -> None:
        if not self._is_started:
            self._is_started = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if text:
            self._is_quiet = False
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

    async def _ping(self, send: Send) -> None:
        while self._framing.ping:
            self._is_quiet = True
            await asyncio.sleep(_PING_SECONDS)
            if self._is_quiet and (self._is_started or self._framing.pings_first):
                ping = self._lines(self._waiting()) if self._waiting else self._framing.ping
                await self._write(send, ping)
