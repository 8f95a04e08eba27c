"""Takes orders, steps the scheduler, and reports after each step."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty
from typing import NoReturn
from weakref import WeakValueDictionary

from surefoot.errors import DeviceError, ModelFileError, OutOfMemoryError, SurefootError
from surefoot.model.model import Model
from surefoot.server.worker.activities import Activity, Client
from surefoot.server.worker.channel import Channel
from surefoot.server.worker.memory import Allowance
from surefoot.server.worker.messages import (
    HEARTBEAT_SECONDS,
    Begin,
    Cancel,
    Pause,
    Report,
    Status,
    Update,
    portable,
)
from surefoot.server.worker.pictures import Intake
from surefoot.server.worker.preparations import Preparations, Prepared
from surefoot.server.worker.preparing import prepare

# Each costs a recurrent model a state, however short it is.
_KEPT_CONVERSATIONS = 8
# An update is sent once it weighs this much, so that no step's reports are all in memory at once.
_FULL_UPDATE = 4096

_NO_ROOM_FOR_TOWER = (
    "The model's vision tower needs more memory than the server has for models: send only text, "
    "lower n_ctx, or raise max_memory if that is set"
)


class Loop:
    def __init__(self, model: Model, channel: Channel, allowance: Allowance) -> None:
        self._scheduler = model.scheduler
        self._scheduler.allowance = self._allowance = allowance
        self._scheduler.keep_conversations(_KEPT_CONVERSATIONS)
        self._channel = channel
        self._has_cache = model.settings.cache is not None
        self._intake = intake = Intake(model)
        self._preparations = Preparations(
            intake.admit, lambda start: intake.hold(prepare(model, start)), channel.inbox.put
        )
        self._background = ThreadPoolExecutor(1)
        self._clients: WeakValueDictionary[int, Client] = WeakValueDictionary()
        self._active: dict[int, Activity] = {}
        self._status_due = 0.0
        self._files = model.adapters.sketch()

    def run(self) -> NoReturn:
        """Raises if the GPU fails or the file changes. The server has what a successor needs."""
        self._channel.send(self._status())
        while True:
            reports = self._take_orders()
            if not reports and self._has_work():
                self._scheduler.step_until(self._must_look_up)
            self._send_news(reports)

    def _has_work(self) -> bool:
        return any(not each.client.is_paused for each in self._active.values())

    def _must_look_up(self) -> bool:
        if not self._channel.inbox.empty() or time.monotonic() >= self._status_due:
            return True
        return any(each.has_news() for each in self._active.values())

    def _take_orders(self) -> list[Report]:
        """Waits for one if there is nothing to step. Gives the tasks that were refused."""
        inbox = self._channel.inbox
        refused: list[Report] = []
        if inbox.empty() and self._has_work():
            return refused
        with suppress(Empty):
            has_tasks = self._active or self._preparations
            order = inbox.get(timeout=HEARTBEAT_SECONDS if has_tasks else None)
            while True:
                if isinstance(order, Begin):
                    client = self._clients[order.id] = Client()
                    self._preparations.add(order, client)
                elif isinstance(order, Prepared):
                    refused += self._accept(*order)
                elif isinstance(order, Pause | Cancel) and (known := self._clients.get(order.id)):
                    self._obey(order, known)
                order = inbox.get_nowait()
        return refused

    def _accept(self, id: int, client: Client, outcome: Activity | SurefootError) -> list[Report]:
        if isinstance(outcome, SurefootError):
            return [Report(id, is_last=True, error=outcome)]
        if client.is_abandoned:
            self._intake.release(outcome)
        elif outcome.spans and not self._allowance.claim_tower():
            self._intake.release(outcome)
            return [Report(id, is_last=True, error=OutOfMemoryError(_NO_ROOM_FOR_TOWER))]
        else:
            self._active[id] = outcome
            outcome.join(client)
        return []

    def _end(self, id: int) -> None:
        self._intake.release(activity := self._active.pop(id))
        activity.call.abandon()

    def _obey(self, order: Pause | Cancel, client: Client) -> None:
        if isinstance(order, Pause):
            client.is_paused = order.is_paused
        else:
            client.is_abandoned = True
            self._preparations.drop_abandoned()
        for id in [id for id, each in self._active.items() if each.client is client]:
            if client.is_abandoned:
                self._end(id)
            else:
                self._active[id].follow_client()

    def _send_news(self, reports: list[Report]) -> None:
        weight = 0
        for id in [id for id, each in self._active.items() if each.has_news()]:
            reports.append(self._report(id))
            if (weight := weight + reports[-1].weight) >= _FULL_UPDATE:
                self._channel.send(Update(reports, None))
                reports, weight = [], 0
        is_due = not self._active or time.monotonic() >= self._status_due
        if reports or is_due:
            self._channel.send(Update(reports, self._status() if is_due else None))

    def _report(self, id: int) -> Report:
        activity = self._active[id]
        try:
            report = activity.report()
        except (DeviceError, ModelFileError):
            raise
        except Exception as error:
            report = Report(id, is_last=True, error=portable(error))
        if report.is_last:
            self._end(id)
            if self._has_cache:  # No client waits for that.
                self._background.submit(activity.call.end)
        return report

    def _status(self) -> Status:
        self._status_due = time.monotonic() + HEARTBEAT_SECONDS
        if not self._has_work():  # Otherwise the next step does it.
            self._scheduler.tidy()
        context, delays = self._scheduler.context, self._preparations.delays()
        return self._scheduler.between_steps(
            lambda: Status(
                context.placement(),
                context.notice(),
                context.context_length,
                context.cached_positions(),
                len(delays) + len(self._active),
                self._files,
                delays,
                self._allowance.usage(is_idle=not self._active),
                self._allowance.tower_bytes,
            )
        )
