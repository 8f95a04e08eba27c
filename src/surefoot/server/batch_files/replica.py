"""One copy of the model, which answers lines as the server answers requests."""

import asyncio
import functools
import math
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, Protocol

from pydantic import ValidationError

from surefoot.server.adapters import adapter_entries
from surefoot.server.batch_files.fingerprint import Fingerprint, fingerprint_of
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Body, Json, refusal_of
from surefoot.server.protocols.openai import bodies, generation, retrieval
from surefoot.server.protocols.openai.errors import error_body
from surefoot.server.protocols.responses import generation as responses
from surefoot.server.protocols.responses.bodies import ResponseBody
from surefoot.server.refusals import RefusalError
from surefoot.server.settings import ModelSettings, ServerSettings
from surefoot.server.supervision.pool import Pool
from surefoot.store import catalog

_ENDPOINTS: dict[str, tuple[type[Body], Callable[[Pool, Entry, Any], Awaitable[Json]]]] = {
    "/v1/chat/completions": (bodies.ChatBody, generation.whole),
    "/v1/responses": (ResponseBody, responses.whole_and_unstored),
    "/v1/completions": (bodies.CompletionBody, generation.whole),
    "/v1/embeddings": (bodies.EmbeddingBody, retrieval.embeddings),
    "/v1/rerank": (bodies.RerankBody, retrieval.rerank),
}


class Replica(Protocol):
    """Its methods raise a `SurefootError` if it is of no more use."""

    async def identify(self) -> Fingerprint:
        """Finds the model, but does not load it."""

    async def start(self) -> None: ...

    async def answer(self, url: str, body: Json) -> tuple[int, Json]:
        """The status and the body of the response."""

    async def close(self) -> None: ...


class LocalReplica:
    def __init__(self, find_model: Callable[[], catalog.Entry], settings: ModelSettings) -> None:
        self._found = functools.cache(lambda: Entry.of(settings.model, find_model(), settings))
        # The batch bounds its own queue, and what a variable says of a port means nothing here.
        self._pool = Pool(ServerSettings(max_queue=sys.maxsize, port=0, log_level="warning"))

    async def identify(self) -> Fingerprint:
        """On a thread that Ctrl-C does not wait for, as it would for asyncio's own."""
        outcome: Future[Fingerprint] = Future()
        outcome.set_running_or_notify_cancel()

        def compute() -> None:
            try:
                entry = self._found()
                outcome.set_result(fingerprint_of(entry.path, entry.settings, entry.modelfile))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=compute, daemon=True).start()
        return await asyncio.wrap_future(outcome)

    async def start(self) -> None:
        self._entry = self._found()
        await self._pool.load(self._entry, keep_alive=math.inf)

    async def answer(self, url: str, body: Json) -> tuple[int, Json]:
        """The batch's model answers, whichever the line names, unless that is an adapter."""
        try:
            if url not in _ENDPOINTS:
                raise RefusalError(404, f"The url must be one of {', '.join(_ENDPOINTS)}")
            kind, respond = _ENDPOINTS[url]
            checked = kind.model_validate(
                body | {"model": None, "stream": False, "keep_alive": None}
            )
            entry = adapter_entries([self._entry]).get(str(body.get("model")), self._entry)
            return 200, await respond(self._pool, entry, checked)
        except ValidationError as error:
            refusal = refusal_of(error.errors())
        except Exception as error:
            refusal = RefusalError.of(error)
        return refusal.status, error_body(refusal)

    async def close(self) -> None:
        await self._pool.close()
