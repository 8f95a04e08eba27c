"""The tasks of one request, and what has come of them."""

import asyncio
import itertools
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.model.requests import Progress
from surefoot.server.tasks import Generate, Task
from surefoot.server.worker.messages import Report, forget_scores

_ids = itertools.count()
# The weight of events, for each of its tasks, by which a stream may be ahead of its client.
_MOST_UNREAD = 256


@dataclass(eq=False)
class Ticket:
    """The server's record of a task, which outlives any worker."""

    run: "Run"
    index: int  # Among the tasks of its run.
    task: Task
    id: int = field(default_factory=_ids.__next__)
    progress: Progress = field(default_factory=Progress)
    is_accepted: bool = False
    is_done: bool = False
    result: list[Any] = field(default_factory=list)  # Its events, unless it streams.
    first_token_at: float | None = None
    strikes: int = 0  # Workers lost since it last gained a token.
    sent_scores: int = 0


class Run:
    """Whatever waits for it raises if any of its tasks has failed."""

    def __init__(self, tasks: Sequence[Task], pace: Callable[["Run"], None]) -> None:
        """`pace` is called whenever `is_paused` changes."""
        self.id = next(_ids)
        self.tickets = [Ticket(self, index, task) for index, task in enumerate(tasks)]
        self.started_at = self.loaded_at = time.monotonic()
        self.is_paused = False
        self.stalled_since: float | None = None  # While its events wait for room in the socket.
        self._pace = pace
        self._reader: asyncio.Task[Any] | None = None
        self._unread: list[tuple[int, list[Any]]] = []
        self._unread_weight = 0
        self._error: Exception | None = None
        self._changed = asyncio.Event()

    async def accepted(self) -> None:
        """Until each task has been checked, after which a bad request is no longer to be feared."""
        await self._until(lambda: all(ticket.is_accepted for ticket in self.tickets))

    async def results(self) -> list[list[Any]]:
        await self._until(self._is_done)
        return [ticket.result for ticket in self.tickets]

    async def events(self) -> AsyncGenerator[list[tuple[int, list[Any]]], None]:
        """Gives all that have come since the last time, each with the index of its task."""
        self._reader = asyncio.current_task()
        while self._unread or not self._is_done():
            await self._until(lambda: bool(self._unread) or self._is_done())
            unread, self._unread = self._unread, []
            self._note_unread(0)
            self.stalled_since = time.monotonic()  # Others see it only if the reader has to wait.
            yield unread
            self.stalled_since = None

    def drop_reader(self) -> None:
        if self._reader:
            self._reader.cancel()

    def take(self, ticket: Ticket, report: Report) -> None:
        if report.error is not None:
            self.fail(report.error)
            return
        if report.events or report.is_last or not ticket.is_accepted:
            self._changed.set()
        if report.gain:
            ticket.progress.add(report.gain)
        if report.sent_scores > ticket.sent_scores:
            forget_scores(ticket.progress.scored, ticket.sent_scores, report.sent_scores)
            ticket.sent_scores = report.sent_scores
        if not (isinstance(ticket.task, Generate) and ticket.task.stream):
            ticket.result = report.events
        elif report.events:
            self._unread.append((ticket.index, report.events))
            self._note_unread(self._unread_weight + report.weight)
        ticket.is_accepted, ticket.is_done = True, report.is_last

    def fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._changed.set()

    def _note_unread(self, weight: int) -> None:
        self._unread_weight = weight
        if self.is_paused != (weight > _MOST_UNREAD * len(self.tickets)):
            self.is_paused = not self.is_paused
            self._pace(self)

    def _is_done(self) -> bool:
        return all(ticket.is_done for ticket in self.tickets)

    async def _until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            if self._error is not None:
                raise self._error
            self._changed.clear()
            await self._changed.wait()
