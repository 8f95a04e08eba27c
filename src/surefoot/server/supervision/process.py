"""The server's end of a worker process."""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from surefoot.server.worker.messages import GREETING, HEADER, Order, framed

_WATCH_SECONDS = 0.5
# A process that is stuck in a driver may outlive even SIGKILL.
_EXIT_SECONDS = 10


class WorkerLostError(Exception):
    """The process died or hung, or its GPU failed."""


class WorkerProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        self.pid = process.pid
        self.patience: float | None = None  # How many seconds it may be silent for, if it is busy.
        self.silence = 0.0  # For how many it has been.
        self._process = process
        self._input, self._output = process.stdin, process.stdout
        self._is_greeted = False
        self._cause = ""

    @classmethod
    @asynccontextmanager
    async def started(cls, name: str, log_level: str) -> AsyncIterator["WorkerProcess"]:
        # It must import what this process does, and not what lies in the working folder.
        search = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "surefoot.server.worker", name, log_level),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | search,
            limit=sys.maxsize // 2,  # A pipe that is no longer read would hide the worker's exit.
        )
        worker = cls(process)
        watchdog = asyncio.create_task(worker._watch())
        try:
            yield worker
        finally:
            watchdog.cancel()
            worker.kill("was stopped")
            await worker._wait()  # Only then is its memory free for a successor.

    def send(self, order: Order) -> None:
        """Never blocks. If the process is gone, `receive` says so."""
        for piece in framed(order):
            if not self._input.is_closing():
                self._input.write(piece)

    async def receive(self) -> Any:
        try:
            if not self._is_greeted:
                await self._output.readuntil(GREETING)
                self._is_greeted = True
            (size,) = HEADER.unpack(await self._output.readexactly(HEADER.size))
            data = await self._output.readexactly(size)
        except (asyncio.IncompleteReadError, OSError):
            await self._wait()
            raise WorkerLostError(f"The worker {self._cause or self._fate()}") from None
        self.silence = 0
        return pickle.loads(data)

    def kill(self, cause: str) -> None:
        self._cause = self._cause or cause
        self._input.close()
        with suppress(ProcessLookupError):
            self._process.kill()
        self._output.set_exception(BrokenPipeError())

    async def _wait(self) -> None:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)

    async def _watch(self) -> None:
        """Counts its own turns and not the clock, which also runs while the server is stopped."""
        while self.patience is None or self.silence <= self.patience:
            await asyncio.sleep(_WATCH_SECONDS)
            self.silence = 0 if self.patience is None else self.silence + _WATCH_SECONDS
        self.kill(f"hung for {self.patience:g} seconds")

    def _fate(self) -> str:
        status = self._process.returncode
        with suppress(ValueError):
            if status and status < 0:
                return f"was killed by {signal.Signals(-status).name}"
        return f"exited with status {status}"
