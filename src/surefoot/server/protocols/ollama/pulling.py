"""`pull`, from the Hugging Face hub or Ollama's registry."""

import asyncio
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from surefoot.server.catalog.catalog import Catalog
from surefoot.server.protocols.bodies import Json
from surefoot.server.refusals import RefusalError
from surefoot.store import catalog
from surefoot.store.names import hub_name, registry_name

_REPORT_SECONDS = 0.25
_MOST_AT_ONCE = 4

_downloads = threading.Semaphore(_MOST_AT_ONCE)


async def pull(served: Catalog, name: str) -> AsyncGenerator[list[Json], None]:
    if not await asyncio.to_thread(served.lookup, name):  # Apps pull at each start.
        async with aclosing(download(name)) as batches:
            async for batch in batches:
                yield batch
    yield [{"status": "success"}]


async def download(name: str) -> AsyncGenerator[list[Json], None]:
    """Closing it stops the download, which the next one carries on."""
    running = _Download(name)
    try:
        # What is no such name fails before the stream starts, and so has a status of its own.
        if not (hub_name(name) or registry_name(name)) and (error := await running.wait()):
            raise error
        yield [{"status": "pulling manifest"}]
        while not running.failure.done():
            await asyncio.wait([running.failure], timeout=_REPORT_SECONDS)
            yield running.news()
        yield running.news()
        if error := running.failure.result():
            raise error
    finally:
        running.cancelled.set()


class _Download:
    """On a thread that cannot hold up the server's exit."""

    def __init__(self, name: str) -> None:
        if not _downloads.acquire(blocking=False):
            raise RefusalError(429, f"{_MOST_AT_ONCE} pulls are under way: try again after them")
        self.failure: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self.cancelled = threading.Event()
        self._unreported: dict[str, catalog.Progress] = {}
        threading.Thread(target=self._run, args=[name], daemon=True).start()

    async def wait(self) -> Exception | None:
        return await asyncio.shield(self.failure)

    def news(self) -> list[Json]:
        """Clients keep a progress bar for each digest."""
        latest = map(self._unreported.pop, list(self._unreported))
        return [
            {"status": f"pulling {file}", "digest": digest, "total": total, "completed": completed}
            for file, digest, completed, total in latest
        ]

    def _run(self, name: str) -> None:
        failure = None
        try:
            catalog.pull(name, self._note, cancelled=self.cancelled)
        except Exception as error:
            failure = error
        _downloads.release()
        with suppress(RuntimeError):  # The loop has closed.
            self.failure.get_loop().call_soon_threadsafe(self.failure.set_result, failure)

    def _note(self, progress: catalog.Progress) -> None:
        self._unreported[progress.digest] = progress
