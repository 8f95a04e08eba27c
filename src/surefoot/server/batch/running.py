"""Shares a batch's lines among replicas."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from surefoot.errors import SurefootError
from surefoot.generation.admission import MOST_RUNNING_JOBS
from surefoot.server.batch.lines import Line
from surefoot.server.batch.replica import Replica
from surefoot.server.batch.results import Results

# Is told of each line that has ended, with the reason if it failed.
Watcher = Callable[[Line, str], None]

_logger = logging.getLogger("surefoot.server")


class Batch:
    def __init__(self, lines: Sequence[Line], results: Results, watcher: Watcher) -> None:
        self._results = results
        self._watcher = watcher
        self._waiting: asyncio.Queue[Line] = asyncio.Queue()
        for line in lines:
            if line.fault:
                results.write_fault(line)
                watcher(line, line.fault)
            elif line.id not in results.answered:
                self._waiting.put_nowait(line)

    async def run(self, replicas: Sequence[Replica]) -> None:
        """The lines of a replica that is lost go to the others. Raises if none is left."""
        if self._waiting.empty():
            return
        finished = asyncio.create_task(self._waiting.join())
        working = {asyncio.create_task(self._use(replica)) for replica in replicas}
        try:
            while not finished.done():
                await asyncio.wait([finished, *working], return_when=asyncio.FIRST_COMPLETED)
                for ended in [task for task in working if task.done()]:
                    working.remove(ended)
                    if not working or not isinstance(ended.exception(), SurefootError):
                        ended.result()
                    _logger.warning("The batch goes on without a replica: %s", ended.exception())
        finally:
            await _cancel(finished, *working)

    async def _use(self, replica: Replica) -> None:
        takers: list[asyncio.Task[None]] = []
        try:
            await replica.start()
            takers = [asyncio.create_task(self._take(replica)) for _ in range(MOST_RUNNING_JOBS)]
            await asyncio.gather(*takers)
        finally:
            await _cancel(*takers)
            await replica.close()

    async def _take(self, replica: Replica) -> None:
        while True:
            line = await self._waiting.get()
            try:
                request = line.request()
                status, body = await replica.answer(request["url"], request["body"])
                self._results.write_answer(line, status, body)
            except BaseException:
                self._waiting.put_nowait(line)
                raise
            finally:
                self._waiting.task_done()
            self._watcher(line, "" if status == 200 else body["error"]["message"])


async def _cancel(*tasks: "asyncio.Task[None]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
