"""Shares a batch's lines among replicas."""

import asyncio
from collections.abc import Callable, Sequence

from surefoot.errors import SurefootError
from surefoot.scheduler.admission import MOST_RUNNING_JOBS
from surefoot.server.batch_files.lines import Line
from surefoot.server.batch_files.replica import Replica
from surefoot.server.batch_files.results import OtherBatchError, Results
from surefoot.server.log import logger

# Is told of each line that has ended, with the reason if it failed.
Watcher = Callable[[Line, str], None]


class Batch:
    def __init__(
        self, model_name: str, lines: Sequence[Line], results: Results, watcher: Watcher
    ) -> None:
        self._model_name = model_name
        self._results = results
        self._watcher = watcher
        self._faulty = [line for line in lines if line.fault]
        self._begun = asyncio.Event()
        self._waiting: asyncio.Queue[Line] = asyncio.Queue()
        for line in lines:
            if not line.fault and line.id not in results.answered:
                self._waiting.put_nowait(line)

    async def run(self, replicas: Sequence[Replica]) -> None:
        """The lines of a replica that is lost go to the others. Raises if none is left."""
        finished = asyncio.create_task(self._finish())
        working = {asyncio.create_task(self._use(replica)) for replica in replicas}
        try:
            while not finished.done():
                await asyncio.wait([finished, *working], return_when=asyncio.FIRST_COMPLETED)
                for ended in [task for task in working if task.done()]:
                    working.remove(ended)
                    if not working or not _is_loss(ended.exception()):
                        ended.result()
                    logger.warning("The batch goes on without a replica: %s", ended.exception())
        finally:
            await _cancel(finished, *working)

    async def _finish(self) -> None:
        await self._begun.wait()
        await self._waiting.join()

    def _begin(self) -> None:
        if not self._begun.is_set():
            self._results.begin()
            for line in self._faulty:
                self._results.write_fault(line)
                self._watcher(line, line.fault)
            self._begun.set()

    async def _use(self, replica: Replica) -> None:
        takers: list[asyncio.Task[None]] = []
        try:
            self._results.admit(await replica.identify(), self._model_name)
            if self._begun.is_set() or not self._waiting.empty():
                await replica.start()
                # Another file may have taken its name meanwhile.
                self._results.admit(await replica.identify(), self._model_name)
            self._begin()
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


def _is_loss(error: BaseException | None) -> bool:
    """Of one replica, and not of the batch."""
    return isinstance(error, SurefootError) and not isinstance(error, OtherBatchError)


async def _cancel(*tasks: "asyncio.Task[None]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
