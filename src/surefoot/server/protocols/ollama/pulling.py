"""`pull`, which downloads from the Hugging Face hub and from nowhere else."""

import asyncio
import hashlib
import re
import threading
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path

from surefoot.errors import DownloadError, ModelNotFoundError
from surefoot.server.catalog.catalog import Catalog
from surefoot.server.protocols.bodies import Json
from surefoot.server.refusals import RefusalError
from surefoot.store.catalog import pull as pull_model

_HUB_NAME = re.compile(
    r"(?:(?:hf|huggingface)\.co/)?(?P<repo>\w[\w-]*/\w[\w.-]*)(?P<tag>:[\w.-]+)?", re.ASCII
)
_REPORT_SECONDS = 0.25
_MOST_AT_ONCE = 4

_downloads = threading.Semaphore(_MOST_AT_ONCE)


async def pull(catalog: Catalog, name: str) -> AsyncGenerator[list[Json], None]:
    if await asyncio.to_thread(catalog.lookup, name):  # Apps pull at each start.
        yield [{"status": "success"}]
        return
    if not _HUB_NAME.fullmatch(name.removesuffix(":latest")):
        raise ModelNotFoundError(
            f"model {name!r} not found. This server pulls from Hugging Face, by names such as "
            "hf.co/OWNER/NAME[:TAG]. It also runs what Ollama itself has pulled, and whatever it "
            "is started with, under any --model_alias"
        )
    download = _Download(name)
    try:
        yield [{"status": "pulling manifest"}]
        while not download.path.done():
            await asyncio.wait([download.path], timeout=_REPORT_SECONDS)
            yield download.news()
        download.path.result()
    finally:
        download.path.cancel()
        download.cancelled.set()
    yield [{"status": "success"}]


class _Download:
    """On a thread that cannot hold up the server's exit. Cancelling `path` stops it."""

    def __init__(self, hub_name: str) -> None:
        if not _downloads.acquire(blocking=False):
            raise RefusalError(429, f"{_MOST_AT_ONCE} pulls are under way: try again after them")
        self.path: asyncio.Future[Path] = asyncio.get_running_loop().create_future()
        self._hub_name, self.cancelled = hub_name, threading.Event()
        self._unreported: dict[str, tuple[int, int]] = {}
        threading.Thread(target=self._run, daemon=True).start()

    def news(self) -> list[Json]:
        lines = []
        for file in list(self._unreported):
            completed, total = self._unreported.pop(file)
            # Clients keep a progress bar for each digest.
            digest = "sha256:" + hashlib.sha256(f"{self._hub_name}/{file}".encode()).hexdigest()
            sizes = {"total": total, "completed": completed}
            lines.append({"status": f"pulling {file}", "digest": digest, **sizes})
        return lines

    def _run(self) -> None:
        outcome: Path | Exception
        try:
            outcome = pull_model(
                self._hub_name,
                lambda each: self._note(each.file, each.completed, each.total),
                cancelled=self.cancelled,
            ).path
        except Exception as error:
            outcome = error
        _downloads.release()
        with suppress(RuntimeError):  # The loop has closed.
            self.path.get_loop().call_soon_threadsafe(self._settle, outcome)

    def _note(self, file: str, completed: int, total: int) -> None:
        self._require_client()
        self._unreported[file] = (completed, total)

    def _require_client(self) -> None:
        if self.path.cancelled():
            raise DownloadError("The client has gone")

    def _settle(self, outcome: Path | Exception) -> None:
        if self.path.cancelled():
            return
        if isinstance(outcome, Exception):
            self.path.set_exception(outcome)
        else:
            self.path.set_result(outcome)
