"""Takes orders, steps the scheduler, and reports after each step."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty
from typing import NoReturn

from surefoot.errors import DeviceError, ModelFileError
from surefoot.llama import Llama
from surefoot.server.worker.activities import Activity
from surefoot.server.worker.channel import Channel
from surefoot.server.worker.failures import portable
from surefoot.server.worker.messages import (
    HEARTBEAT_SECONDS,
    Cancel,
    Report,
    Start,
    Status,
    Update,
)
from surefoot.server.worker.preparing import prepare

# Prompts and grammars are made aside, so that a large one holds up no stream.
_PREPARING_THREADS = 4
# Each costs a recurrent model a state, however short it is.
_KEPT_CONVERSATIONS = 8


class Loop:
    def __init__(self, llm: Llama, channel: Channel) -> None:
        self._llm = llm
        self._scheduler = llm._runner.scheduler
        self._scheduler.keep_conversations(_KEPT_CONVERSATIONS)
        self._channel = channel
        self._threads = ThreadPoolExecutor(_PREPARING_THREADS)
        self._preparing: dict[int, Future[Activity]] = {}
        self._active: dict[int, Activity] = {}
        self._status_due = 0.0
        self._files = llm._model.identity.sketch()

    def run(self) -> NoReturn:
        """Raises if the GPU fails or the file changes. The server has what a successor needs."""
        self._channel.send(self._status())
        while True:
            reports = self._take_orders()
            if self._active and not reports:
                self._scheduler.step_until(self._must_look_up)
            reports += [
                self._report(id) for id, each in list(self._active.items()) if each.has_news()
            ]
            is_due = not self._active or time.monotonic() >= self._status_due
            if reports or is_due:
                self._channel.send(Update(reports, self._status() if is_due else None))

    def _must_look_up(self) -> bool:
        if not self._channel.inbox.empty() or time.monotonic() >= self._status_due:
            return True
        return any(each.has_news() for each in self._active.values())

    def _take_orders(self) -> list[Report]:
        """Waits for one if there is nothing to step. Gives the tasks that were refused."""
        inbox = self._channel.inbox
        if self._active and inbox.empty():
            return []
        with suppress(Empty):
            order = inbox.get(timeout=HEARTBEAT_SECONDS if self._preparing else None)
            while True:
                if isinstance(order, Start):
                    future = self._threads.submit(prepare, self._llm, order)
                    self._preparing[order.id] = future
                    future.add_done_callback(inbox.put)
                elif isinstance(order, Cancel):
                    self._drop(order.id)
                order = inbox.get_nowait()
        refused = []
        for id in [id for id, future in self._preparing.items() if future.done()]:
            try:
                self._active[id] = self._preparing.pop(id).result()
            except Exception as error:
                refused.append(Report(id, is_last=True, error=portable(error)))
        return refused

    def _report(self, id: int) -> Report:
        activity = self._active[id]
        try:
            report = activity.report()
        except (DeviceError, ModelFileError):
            raise
        except Exception as error:
            report = Report(id, is_last=True, error=portable(error))
        if report.is_last:
            self._drop(id)
            if afterwards := activity.afterwards():
                self._threads.submit(afterwards)
        return report

    def _drop(self, id: int) -> None:
        if future := self._preparing.pop(id, None):
            future.cancel()
        if activity := self._active.pop(id, None):
            activity.abandon()

    def _status(self) -> Status:
        self._status_due = time.monotonic() + HEARTBEAT_SECONDS
        if not self._active:  # Otherwise the next step does it.
            self._scheduler.tidy()
        context, count = self._scheduler.context, len(self._preparing) + len(self._active)
        return self._scheduler.between_steps(
            lambda: Status(
                context.placement(),
                context.notice(),
                context.context_length,
                context.cached_positions(),
                count,
                self._files,
            )
        )
