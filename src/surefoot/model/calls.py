"""A request that has been checked, and the one way to take its events."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

from surefoot.model.events import Event
from surefoot.model.reply_events import ReplyEvents
from surefoot.native.context import AdapterSet
from surefoot.scheduler.admission import MOST_RUNNING_JOBS
from surefoot.scheduler.job import Group, Job
from surefoot.scheduler.reply_job import ReplyJob
from surefoot.scheduler.scheduler import Scheduler
from surefoot.state.prompt_cache import PromptCache

T = TypeVar("T")


def _raise_failure(job: Job) -> None:
    if job.error is not None:
        raise job.error


def with_adapters(jobs: Iterable[Job], adapters: AdapterSet) -> Iterator[Job]:
    for job in jobs:
        job.request.adapters = adapters
        yield job


class Call:
    """Runs any number of jobs, which it makes only as there is room for them.

    It never steps the scheduler. Whoever drains it does that until it `is_ready`, and then calls
    `poll`: `drain` here, `AsyncLlama` on an event loop, and the server's worker for many at once.
    """

    cache: PromptCache | None = None
    cached_job: Job  # That which starts from the `cache`, and is kept in it.

    def __init__(
        self,
        scheduler: Scheduler,
        jobs: Iterable[Job],
        result: Callable[[], list[Event]],
        ended: Callable[[Job], None] = _raise_failure,
    ) -> None:
        self.scheduler = scheduler
        self.group = Group()
        self.submit = scheduler.submit
        self.running: list[Job] = []
        self.is_over = False
        self._waiting, self._result, self._ended = iter(jobs), result, ended
        self._is_abandoned = False

    def begin(self) -> None:
        """Before the first `poll`. It may block."""
        if self.cache:
            self.cache.prepare(self.cached_job)

    def end(self) -> None:
        """After the last. It may block."""
        if self.cache:
            self.cache.keep(self.cached_job)

    def is_ready(self) -> bool:
        return not self.running or any(job.done for job in self.running)

    def poll(self) -> list[Event]:
        """Never blocks. Raises what a job failed with."""
        for job in [job for job in self.running if job.done]:
            self._ended(job)
            self.running.remove(job)
        for job in itertools.islice(self._waiting, MOST_RUNNING_JOBS - len(self.running)):
            job.group = self.group
            self.running.append(job)
            if self._is_abandoned:  # By another thread, while the job was being made.
                job.abandoned = True
                return []
            self.submit(job)
        self.is_over = not self.running
        return self._result() if self.is_over else []

    def abandon(self) -> None:
        self._is_abandoned = True
        for job in self.running.copy():
            job.abandoned = True

    def drain(self, render: Callable[[list[Event]], Iterable[T]]) -> Generator[T, None, None]:
        """On this thread. Closing the generator abandons the call."""
        self.begin()
        try:
            while True:
                events = self.poll()
                if self.is_over:
                    break
                yield from render(events)
                self.scheduler.wait(self.running[0], until=self.is_ready)
        finally:
            self.abandon()
            self.scheduler.tidy()
        self.end()
        yield from render(events)

    def run(self) -> list[Any]:
        """All of its events."""
        return list(self.drain(iter))


class ReplyCall(Call):
    def __init__(
        self,
        scheduler: Scheduler,
        job: ReplyJob,
        events: ReplyEvents,
        cache: PromptCache | None,
        *,
        stream: bool,
    ) -> None:
        super().__init__(scheduler, [job], events.closing)
        self.job, self.events, self.stream = job, events, stream
        self.cache, self.cached_job = cache, job

    def is_ready(self) -> bool:
        return (self.stream and self.job.has_news()) or self.job.done or not self.running

    def poll(self) -> list[Event]:
        """A stream gives a chunk at a time, and all of its text before any failure."""
        is_done = self.job.done  # First, since another thread may add text and end it.
        if self.running and self.stream and self.job.has_news():
            return self.events.next_chunk()
        return super().poll() if is_done or not self.running else []
