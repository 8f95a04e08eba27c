"""Keeps one model in a worker, and hands its tasks to a new one whenever that is lost."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Literal

from surefoot.errors import DeviceError, ModelFileError, SurefootError
from surefoot.model.events import Measured
from surefoot.model.requests import Progress
from surefoot.server.catalog.entry import Entry
from surefoot.server.log import logger
from surefoot.server.metrics import Metrics
from surefoot.server.refusals import RefusalError
from surefoot.server.settings import ServerSettings
from surefoot.server.supervision.process import WorkerLostError, WorkerProcess
from surefoot.server.supervision.recovery import GPU_FAILURES, Recovery
from surefoot.server.supervision.run import Run, Ticket
from surefoot.server.worker.messages import (
    Ask,
    Begin,
    Cancel,
    Grant,
    Pause,
    Report,
    Start,
    Status,
    Usage,
)

# A task, or a load, that sees this many workers lost may well be what kills them.
_MOST_STRIKES = GPU_FAILURES + 2
# A step, or a wait for a prompt and a grammar, that takes longer than this is a problem.
_LONG_SECONDS = 10

State = Literal["unloaded", "loading", "ready", "restarting"]
# Loads the model into a new worker, with these changes to its settings.
Loader = Callable[["Supervisor", WorkerProcess, dict[str, object]], Awaitable[Status]]
# Whether its worker may have more memory.
Granter = Callable[["Supervisor", Ask], Awaitable[bool]]


class Supervisor:
    def __init__(
        self,
        entry: Entry,
        loader: Loader,
        granter: Granter,
        settings: ServerSettings,
        metrics: Metrics,
    ) -> None:
        self.entry = entry
        self.state: State = "unloaded"
        self.status: Status | None = None  # While it is ready.
        self.worker: WorkerProcess | None = None  # Likewise.
        self.recovery = Recovery()
        self.load_failure: str | None = None
        self.usage: Usage | None = None  # While a worker has memory, or is about to take it.
        self.used_at = 0.0
        self._loader, self._granter = loader, granter
        self._waiter_count = 0  # Requests that wait for it to load.
        self._timeout, self._log_level = settings.worker_timeout, settings.log_level
        self._metrics = metrics
        self._generated = metrics.generated_tokens.labels(entry.name)
        self._tickets: dict[int, Ticket] = {}
        self._life: asyncio.Task[None] | None = None
        self._loaded: asyncio.Future[Exception | None] | None = None
        self._has_had_gpu = self._is_moving = self._is_asking = False
        self._files = b""  # As the last worker loaded them.

    @property
    def is_busy(self) -> bool:
        return bool(self._tickets or self._waiter_count)

    @property
    def problem(self) -> str | None:
        if self.load_failure:
            return self.load_failure
        if self.state == "restarting":
            return f"A new worker is starting. {self.recovery.last_failure}"
        if self.state == "unloaded":
            return None
        if self.recovery.why_on_cpu:
            return f"It runs on the CPU, because {self.recovery.why_on_cpu}"
        return self._delay() or (self.status and self.status.notice) or None

    async def load(self) -> None:
        """Returns at once if it is loaded, and even if its worker is just being replaced."""
        if self.recovery.is_gpu_due:
            self.recovery.retry_gpu()
            self.replace_worker("made way for one on the GPU")
        if self._loaded is None:
            self._loaded = asyncio.get_running_loop().create_future()
            self.state = "loading"
            self._life = asyncio.create_task(self._live(self._loaded, after=self._life))
        self._waiter_count += 1
        try:
            if error := await asyncio.shield(self._loaded):
                raise error
        finally:
            self._waiter_count -= 1

    def replace_worker(self, cause: str) -> None:
        """That counts as no failure."""
        if self.worker:
            self._is_moving = True
            self.worker.kill(cause)

    def unload(self) -> Awaitable[object]:
        """Takes effect at once. The result waits until the worker has gone."""
        if self._life and self._loaded:
            self._life.cancel()
            self._end(RefusalError(503, f"{self.entry.name} was unloaded"))
        return asyncio.gather(*filter(None, [self._life]), return_exceptions=True)

    def start(self, run: Run) -> None:
        if self._loaded is None:
            run.fail(RefusalError(503, self.load_failure or "The model was unloaded"))
            return
        self._tickets |= {ticket.id: ticket for ticket in run.tickets}
        self._send(run)

    def pace(self, run: Run) -> None:
        if self.worker:
            self.worker.send(Pause(run.id, run.is_paused))

    def cancel(self, run: Run) -> None:
        self.used_at = time.monotonic()
        unfinished = [self._tickets.pop(ticket.id, None) for ticket in run.tickets]
        if any(unfinished) and self.worker:
            self.worker.send(Cancel(run.id))

    def _send(self, run: Run) -> None:
        starts = [Start(t.id, t.task, t.progress) for t in run.tickets if t.id in self._tickets]
        if starts and self.worker:
            if not self._is_asking:
                self.worker.patience = self._timeout
            self.worker.send(Begin.of(run.id, starts))
            if run.is_paused:
                self.pace(run)

    def _runs(self) -> list[Run]:
        return list(dict.fromkeys(ticket.run for ticket in self._tickets.values()))

    async def _live(
        self, loaded: "asyncio.Future[Exception | None]", after: "asyncio.Task[None] | None"
    ) -> None:
        if after:
            await asyncio.wait([after])
        strikes = 0
        try:
            while True:
                try:
                    has_loaded = await self._run_worker(loaded)
                finally:
                    self.usage = None  # Only now has the process gone.
                if has_loaded:
                    strikes = 0
                elif (strikes := strikes + 1) == _MOST_STRIKES:
                    raise RefusalError(503, f"No worker can load it. {self.recovery.last_failure}")
                await asyncio.sleep(self.recovery.pause)
        except Exception as error:
            self.load_failure = str(RefusalError.of(error))
            level = logging.ERROR if loaded.done() else logging.INFO  # Or else its caller is told.
            logger.log(level, "%s: %s", self.entry.name, self.load_failure)
            self._end(error if isinstance(error, SurefootError) else RefusalError(500, str(error)))

    async def _run_worker(self, loaded: "asyncio.Future[Exception | None]") -> bool:
        """Until it is lost. Gives whether it had loaded the model."""
        settings, status = self.entry.settings, None
        changes = {"device": "cpu"} if self.recovery.why_on_cpu else {}
        # A GPU that is required must work once. After that, an answer beats an error.
        may_leave_gpu = self._has_had_gpu or settings.device == "auto"
        async with WorkerProcess.started(self.entry.name, self._log_level) as worker:
            try:
                status = await self._loader(self, worker, dict(changes))
                self._take_over(worker, status)
                if not loaded.done():
                    loaded.set_result(None)
                await self._relay(worker)
            except (WorkerLostError, DeviceError) as error:
                if isinstance(error, DeviceError) and not (status or may_leave_gpu):
                    raise
                is_suspect = may_leave_gpu and not changes and settings.n_gpu_layers != 0
                self._note_loss(str(error), on_gpu=status.is_on_gpu if status else is_suspect)
        return status is not None

    def _take_over(self, worker: WorkerProcess, status: Status) -> None:
        name = self.entry.name
        for line in (f"loaded by process {worker.pid}", *str(status.placement).splitlines()):
            logger.info("%s: %s", name, line)
        if self._has_had_gpu and not status.is_on_gpu and not self.recovery.why_on_cpu:
            self.recovery.leave_gpu(status.notice or "the GPU has gone")
        if self.recovery.why_on_cpu:
            logger.warning("%s: on the CPU, because %s", name, self.recovery.why_on_cpu)
        self._has_had_gpu |= status.is_on_gpu
        self.state, self.status, self.worker, self.load_failure = "ready", status, worker, None
        worker.patience = None
        if status.files != self._files:
            self._files = status.files
            self._forget_progress()
        self._metrics.resumed.labels(name).inc(sum(t.is_accepted for t in self._tickets.values()))
        for run in self._runs():
            self._send(run)

    async def _relay(self, worker: WorkerProcess) -> None:
        while True:
            update = await worker.receive()
            if isinstance(update, DeviceError):
                raise update
            if isinstance(update, ModelFileError):  # Its last step may have read either file.
                self._forget_progress()
                self._note_loss(str(update), on_gpu=False)
                return
            if isinstance(update, Ask):
                await self._answer(worker, update)
                continue
            self._take_all(update.reports)
            if update.status:
                self.status, self.usage = update.status, update.status.usage
            worker.patience = self._timeout if self._tickets else None
            if update.status and self._fail_overdue(update.status):
                cause = f"A request's preparation outlasted {self._timeout:g} seconds"
                self._note_loss(cause, on_gpu=False)
                return

    async def _answer(self, worker: WorkerProcess, ask: Ask) -> None:
        """Its silence meanwhile is no hang."""
        worker.patience, self._is_asking = None, True
        try:
            worker.send(Grant(await self._granter(self, ask)))
        finally:
            worker.patience, self._is_asking = self._timeout, False

    def _delay(self) -> str | None:
        if not (self.worker and self.status):
            return None
        # A low time-out says that the operator expects answers sooner.
        limit = min(_LONG_SECONDS, self._timeout / 2)
        if self.worker.silence > limit:
            return f"Its worker has not answered for {self.worker.silence:.0f} seconds"
        if (longest := max((each.seconds for each in self.status.delays), default=0)) > limit:
            return f"A request has waited {longest:.0f} seconds for its prompt or grammar"
        return None

    def _fail_overdue(self, status: Status) -> bool:
        """Gives whether any preparation is. Only the end of its process can stop native code."""
        overdue = {d.id for d in status.delays if d.is_running and d.seconds > self._timeout}
        for run in self._runs() if overdue else ():
            if run.id in overdue:
                self.cancel(run)
                message = (
                    f"The request's prompt and grammar were not ready after {self._timeout:g} "
                    "seconds: simplify them, or raise worker_timeout"
                )
                run.fail(RefusalError(400, message))
        return bool(overdue)

    def _take_all(self, reports: list[Report]) -> None:
        """Leaves none, or the last request and its answer would be held until the next update."""
        for report in reports:
            if ticket := self._tickets.get(report.id):
                self._take(ticket, report)
        reports.clear()

    def _take(self, ticket: Ticket, report: Report) -> None:
        if report.is_last:
            del self._tickets[ticket.id]
        name, gain = self.entry.name, report.gain
        if report.events and isinstance(measured := report.events[0], Measured):
            self._metrics.prompt_tokens.labels(name).inc(measured.token_count)
        if gain and gain.prompt:
            self._metrics.prompt_tokens.labels(name).inc(len(gain.prompt))
        if gain and gain.delivered:
            self._generated.inc(len(gain.delivered))
            ticket.strikes = 0
            if ticket.first_token_at is None:
                ticket.first_token_at = time.monotonic()
                waited = ticket.first_token_at - ticket.run.started_at
                self._metrics.first_token_seconds.labels(name).observe(waited)
        ticket.run.take(ticket, report)

    def _forget_progress(self) -> None:
        """Other weights cannot carry a reply on, but can start one of which nothing was sent."""
        for ticket in list(self._tickets.values()):
            if ticket.progress.event_count:
                del self._tickets[ticket.id]
                message = f"The file of {self.entry.name} changed during the reply: ask again"
                ticket.run.fail(RefusalError(503, message))
            ticket.progress = Progress()

    def _note_loss(self, cause: str, *, on_gpu: bool) -> None:
        was_ready, self.status, self.worker = self.worker is not None, None, None
        self.state = "restarting" if was_ready else self.state
        if self._is_moving:
            self._is_moving = False
            return
        logger.warning("%s: %s", self.entry.name, cause)
        self.recovery.note_failure(cause, on_gpu=on_gpu)
        self._metrics.worker_failures.labels(self.entry.name).inc()
        for ticket in list(self._tickets.values()) if was_ready else ():
            ticket.strikes += 1
            if ticket.strikes == _MOST_STRIKES:
                del self._tickets[ticket.id]
                message = f"{_MOST_STRIKES} workers in a row were lost on this request. {cause}"
                ticket.run.fail(RefusalError(503, message))

    def _end(self, error: Exception) -> None:
        if self._loaded and not self._loaded.done():
            self._loaded.set_result(error)
        for ticket in self._tickets.values():
            ticket.run.fail(error)
        self._tickets = {}
        self.state, self.status, self.worker, self._loaded = "unloaded", None, None, None
        self._is_moving = False
