"""Reads a request's body, within the limits on its text, its pictures and all bodies together."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from surefoot.native.allocator import return_freed_memory
from surefoot.server.backlog import SHARE, Backlog, Share
from surefoot.server.protocols import large_pictures
from surefoot.server.protocols.bodies import check_complexity
from surefoot.server.refusals import RefusalError

_MOST_TEXT_BYTES = 16 << 20
_MOST_BYTES = 128 << 20  # A photo takes 3 to 30 MB in base64, and comes again with every turn.
_SMALL_BYTES = 1 << 20  # Such a body is parsed as it is.
# Runs and exceptions hold bodies and answers in cycles, and Python's collector ignores their size.
_MOST_UNCOLLECTED_BYTES = 4 << 20


class BodyReader:
    def __init__(self, max_body_bytes: int | None) -> None:
        self._most_text_bytes = max_body_bytes or _MOST_TEXT_BYTES
        self._most_bytes = max_body_bytes or _MOST_BYTES
        self._backlog = Backlog(self._most_bytes)
        self._uncollected_bytes = 0

    @asynccontextmanager
    async def reading(self, request: Request, path: str) -> AsyncIterator[list[bytes]]:
        """The request is to be answered within the block. Its body comes in a list, so that
        whoever pops it holds the only copy."""
        with self._backlog.share() as share:
            request.scope[SHARE] = share
            body, pictures = await self._read(request, path in large_pictures.PATHS, share)
            if len(body) > self._most_text_bytes:
                raise _too_large("The body, without its pictures,", self._most_text_bytes)
            check_complexity(body)
            unread = [body]
            del body
            earlier = large_pictures.aside.set(pictures)
            try:
                yield unread
            finally:
                large_pictures.aside.reset(earlier)
                pictures.clear()  # Timers that the request has set keep a copy of its context.

    def note_answer(self, size: int) -> None:
        self._uncollected_bytes += size

    async def _read(
        self, request: Request, takes_pictures: bool, share: Share
    ) -> tuple[bytes, dict[str, str]]:
        limit = self._most_bytes if takes_pictures else self._most_text_bytes
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise _too_large("The body", limit)
        if self._uncollected_bytes > _MOST_UNCOLLECTED_BYTES:
            self._uncollected_bytes = 0
            gc.collect()
            return_freed_memory()
        body = bytearray()
        try:
            async for part in request.stream():
                if len(body) + len(part) > limit:
                    raise _too_large("The body", limit)
                share.add(len(part) if takes_pictures else 0)
                body += part
        finally:
            self._uncollected_bytes += len(body)
        if takes_pictures and len(body) > _SMALL_BYTES:
            return await asyncio.to_thread(large_pictures.taken_out, body)
        return bytes(body), {}


def _too_large(what: str, limit: int) -> RefusalError:
    return RefusalError(413, f"{what} is larger than max_body_bytes, which is {limit}")
