"""Loads models on demand, bounds their queues, and unloads them when idle or short of memory."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from surefoot.scheduler.sampling.seeds import Seeds
from surefoot.server.adapters import with_adapters
from surefoot.server.catalog.entry import Entry
from surefoot.server.log import logger
from surefoot.server.metrics import Metrics
from surefoot.server.refusals import RefusalError
from surefoot.server.settings import ServerSettings
from surefoot.server.supervision.budget import Budget
from surefoot.server.supervision.process import WorkerProcess
from surefoot.server.supervision.run import Run
from surefoot.server.supervision.supervisor import Supervisor
from surefoot.server.tasks import Generate, Task
from surefoot.server.worker.messages import Load, Status
from surefoot.store.names import normal_name

_DEFAULT_KEEP_ALIVE = 300
# A load says nothing until it ends, so it is given this many times a worker's usual time.
_LOAD_PATIENCE = 5
# A stream that has been stalled for less than this is never dropped to make room.
_GRACE_SECONDS = 2


@dataclass
class Resident:
    """A model that has been asked for."""

    supervisor: Supervisor
    seeds: Seeds
    keep_alive: float = math.inf
    runs: set[Run] = field(default_factory=set)
    task_count: int = 0  # Running, or waiting for room, for the model or for their client.
    is_outdated: bool = False  # Its name now means other files or settings.
    adapter_scales: dict[int, float] | None = None  # In place of those in its settings.
    expiry: asyncio.TimerHandle | None = None

    @property
    def seconds_left(self) -> float:
        idle_seconds = time.monotonic() - self.supervisor.used_at
        return self.keep_alive - (0 if self.task_count else idle_seconds)


class Pool:
    def __init__(self, settings: ServerSettings) -> None:
        self.metrics = Metrics()
        self.residents: dict[tuple[str, Path, str], Resident] = {}
        self._settings = settings
        self._loading = asyncio.Lock()  # Two loads at once would count on the same free memory.
        self._budget = Budget(
            settings.max_memory, lambda: [each.supervisor for each in self.residents.values()]
        )

    @asynccontextmanager
    async def running(
        self, entry: Entry, tasks: Sequence[Task], keep_alive: float | None = None
    ) -> AsyncIterator[Run]:
        """Loads the model if need be. Leaving the block ends whichever tasks have not."""
        resident = self._resident(entry)
        tasks = [with_adapters(task, entry, resident.adapter_scales) for task in tasks]
        in_the_way = self._check_room(resident, max(len(tasks), 1))
        run = Run([_with_seed(task, resident.seeds) for task in tasks], resident.supervisor.pace)
        self._hold(resident, run, keep_alive)
        try:
            for stalled in in_the_way:
                logger.warning("%s: dropped a stream that was not being read", entry.name)
                stalled.drop_reader()
                self._release(resident, stalled)
            await self._budget.turn_of(resident.supervisor)
            await resident.supervisor.load()
            run.loaded_at = time.monotonic()
            resident.supervisor.start(run)
            yield run
        finally:
            self._release(resident, run)

    async def answer(self, entry: Entry, task: Task, keep_alive: float | None = None) -> Any:
        async with self.running(entry, [task], keep_alive) as run:
            return (await run.results())[0][0]

    async def load(self, entry: Entry, keep_alive: float | None = None) -> None:
        async with self.running(entry, [], keep_alive):
            pass

    async def unload(self, entry: Entry) -> None:
        """A busy model goes when its requests have ended."""
        resident = self._resident(entry)
        resident.keep_alive = 0
        if not resident.task_count:
            await resident.supervisor.unload()

    async def retire(self, name: str) -> None:
        """For a name that is given up. A busy model goes when its requests have ended."""
        for resident in list(self.residents.values()):
            if normal_name(resident.supervisor.entry.name) == normal_name(name):
                resident.is_outdated = True
                if not resident.task_count:
                    await asyncio.shield(self._retire(resident))

    def loaded_as(self, name: str) -> Entry | None:
        entries = (resident.supervisor.entry for resident in self.residents.values())
        return next((each for each in entries if normal_name(each.name) == normal_name(name)), None)

    def status_of(self, entry: Entry) -> Status | None:
        """While it is loaded."""
        resident = self.residents.get(_key(entry))
        return resident.supervisor.status if resident else None

    def adapter_scales(self, entry: Entry) -> dict[int, float] | None:
        resident = self.residents.get(_key(entry))
        return resident.adapter_scales if resident else None

    def set_adapter_scales(self, entry: Entry, scales: dict[int, float]) -> None:
        self._resident(entry).adapter_scales = scales

    async def close(self) -> None:
        await asyncio.gather(*(each.supervisor.unload() for each in self.residents.values()))

    def _resident(self, entry: Entry) -> Resident:
        if (key := _key(entry)) not in self.residents:
            supervisor = Supervisor(
                entry, self._load, self._budget.grow, self._settings, self.metrics
            )
            self.residents[key] = Resident(supervisor, Seeds(entry.settings.seed))
        resident = self.residents[key]
        resident.supervisor.entry, resident.is_outdated = entry, False
        for other in list(self.residents.values()):
            if other is not resident and other.supervisor.entry.name == entry.name:
                other.is_outdated = True
                if not other.task_count:
                    self._retire(other)
        return resident

    def _retire(self, resident: Resident) -> "asyncio.Future[object]":
        def forget(_: object) -> None:
            if resident.is_outdated and not resident.task_count:
                self.residents = {k: r for k, r in self.residents.items() if r is not resident}

        (gone := asyncio.ensure_future(resident.supervisor.unload())).add_done_callback(forget)
        return gone

    def _check_room(self, resident: Resident, weight: int) -> list[Run]:
        """Stalled streams take no place in the queue, but as many again is all that may be kept.
        Gives those that must go."""
        limit = self._settings.max_queue
        if weight > limit:
            raise RefusalError(400, f"The request asks for {weight} replies; max_queue is {limit}")
        if (total := resident.task_count + weight) <= limit:
            return []
        stalled = {run: run.stalled_since for run in resident.runs if run.stalled_since is not None}
        queued, in_the_way = total - sum(map(_weight, stalled)), []
        for run in sorted(stalled, key=stalled.__getitem__):
            if total > 2 * limit and time.monotonic() - stalled[run] > _GRACE_SECONDS:
                in_the_way.append(run)
                total -= _weight(run)
        if queued > limit or total > 2 * limit:
            message = (
                f"{resident.supervisor.entry.name} has {resident.task_count} requests in hand, and "
                f"max_queue is {limit}: try again shortly"
            )
            raise RefusalError(429, message, code="queue_full")
        return in_the_way

    def _hold(self, resident: Resident, run: Run, keep_alive: float | None) -> None:
        """A request's `keep_alive` lasts until another gives one, or the model is unloaded."""
        if resident.supervisor.state == "unloaded":
            usual = resident.supervisor.entry.settings.keep_alive
            resident.keep_alive = _DEFAULT_KEEP_ALIVE if usual is None else usual
        if keep_alive is not None:
            resident.keep_alive = keep_alive
        resident.runs.add(run)
        resident.task_count += _weight(run)
        if resident.expiry:
            resident.expiry.cancel()

    def _release(self, resident: Resident, run: Run) -> None:
        if run not in resident.runs:
            return
        resident.runs.remove(run)
        resident.supervisor.cancel(run)
        resident.task_count -= _weight(run)
        if resident.task_count:
            return
        if resident.is_outdated:
            self._retire(resident)
        elif resident.keep_alive == 0:
            resident.supervisor.unload()
        elif resident.keep_alive < math.inf:
            loop = asyncio.get_running_loop()
            resident.expiry = loop.call_later(resident.keep_alive, resident.supervisor.unload)

    async def _load(
        self, supervisor: Supervisor, worker: WorkerProcess, changes: dict[str, object]
    ) -> Status:
        """The worker says what it needs, since only it may ask a GPU."""
        entry = supervisor.entry
        order = Load(entry.path, entry.settings.model_dump() | changes)
        with self._budget.making_room(supervisor):
            while True:
                async with self._loading:
                    rivals = []
                    if self._budget.is_contested(supervisor):
                        needs = await self._ask(worker, replace(order, only_plans=True))
                        rivals = self._budget.claim(supervisor, needs)
                    if not rivals:
                        status: Status = await self._ask(worker, order)
                        supervisor.usage = status.usage
                        return status
                if supervisor.is_busy:
                    await self._budget.unload_one(supervisor, rivals)
                if not supervisor.is_busy:  # Its clients have left. This cancels the present task.
                    await asyncio.shield(supervisor.unload())

    async def _ask(self, worker: WorkerProcess, order: Load) -> Any:
        worker.patience = _LOAD_PATIENCE * self._settings.worker_timeout
        worker.send(order)
        answer = await worker.receive()
        worker.patience = None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _key(entry: Entry) -> tuple[str, Path, str]:
    """A worker knows only the path and the settings, so other changes need no new one."""
    return entry.name, entry.path, repr(entry.settings)


def _weight(run: Run) -> int:
    return max(len(run.tickets), 1)


def _with_seed(task: Task, seeds: Seeds) -> Task:
    """Fixed here, so that every worker would draw the same tokens."""
    if not isinstance(task, Generate):
        return task
    return replace(task, options=replace(task.options, seed=seeds.next(task.options.seed)))
