"""A task while a worker runs it."""

import abc
from collections import deque
from collections.abc import Callable, Iterable

from surefoot.calls import JobCall
from surefoot.generation.admission import MOST_RUNNING_JOBS
from surefoot.generation.job import Job
from surefoot.generation.scheduler import Scheduler
from surefoot.responses import Response
from surefoot.server.tasks import Progress
from surefoot.server.worker.messages import Report

# One request with thousands of inputs leaves room in the batch for others.
_JOBS_AT_ONCE = MOST_RUNNING_JOBS // 2


class Activity(abc.ABC):
    """It has news at once. Its first report submits its jobs, and says that it was accepted."""

    @abc.abstractmethod
    def has_news(self) -> bool: ...

    @abc.abstractmethod
    def report(self) -> Report:
        """Raises what a job failed with."""

    @abc.abstractmethod
    def abandon(self) -> None: ...

    def afterwards(self) -> Callable[[], None] | None:
        """Slow work that no client waits for."""
        return None


class Computing(Activity):
    """Runs any number of jobs for one result. It is cheap enough to start again after a crash."""

    def __init__(
        self, id: int, scheduler: Scheduler, jobs: Iterable[Job], result: Callable[[], object]
    ) -> None:
        self._id = id
        self._scheduler = scheduler
        self._waiting = deque(jobs)
        self._running: list[Job] = []
        self._result = result

    def has_news(self) -> bool:
        return not self._running or any(job.done for job in self._running)

    def report(self) -> Report:
        for job in self._running:
            if job.error is not None:
                raise job.error
        self._running = [job for job in self._running if not job.done]
        while self._waiting and len(self._running) < _JOBS_AT_ONCE:
            self._running.append(self._waiting.popleft())
            self._scheduler.submit(self._running[-1])
        if self._running:
            return Report(self._id)
        return Report(self._id, is_last=True, result=self._result())

    def abandon(self) -> None:
        for job in self._running:
            job.abandoned = True


class Replying(Activity):
    """Chunks depend only on the tokens. So a reply that is taken over makes them all again, which
    also rebuilds its parser, and holds back those that the client has had."""

    def __init__(self, id: int, call: JobCall, known: Progress) -> None:
        self._id = id
        self._call = call
        self._is_submitted = self._is_opened = False
        self._is_prompt_known = bool(known.prompt)
        self._known_tokens = len(known.delivered)
        self._chunks_to_skip = known.chunk_count

    def has_news(self) -> bool:
        job = self._call.job
        return len(job.request.delivered) > self._known_tokens or job.done or not self._is_submitted

    def report(self) -> Report:
        call, job = self._call, self._call.job
        if not self._is_submitted:
            self._is_submitted = True
            call.runner.scheduler.submit(job)
            return Report(self._id, Progress([] if self._is_prompt_known else job.request.prompt))
        if job.error is not None:
            raise job.error
        chunks = self._new_chunks() if call.stream else []
        result = call.responder.whole() if job.done and not call.stream else None
        return Report(self._id, self._gain(len(chunks)), chunks, job.done, result)

    def abandon(self) -> None:
        self._call.job.abandoned = True

    def afterwards(self) -> Callable[[], None] | None:
        return self._call.end if self._call.cache else None

    def _new_chunks(self) -> list[Response]:
        job, responder = self._call.job, self._call.responder
        chunks = [] if self._is_opened else responder.opening()
        self._is_opened = True
        while job.has_news():
            chunks += responder.chunks(job.read_chunk())
        if job.done:
            chunks += responder.closing()
        skipped = min(self._chunks_to_skip, len(chunks))
        self._chunks_to_skip -= skipped
        return chunks[skipped:]

    def _gain(self, chunk_count: int) -> Progress:
        request = self._call.job.request
        new = slice(self._known_tokens, len(request.delivered))
        self._known_tokens = new.stop
        return Progress(
            scored_prompt=request.scored_prompt if new.start == 0 else [],
            delivered=request.delivered[new],
            scored=request.scored[new],
            mirostat_mus=request.mirostat_mus[new],
            chunk_count=chunk_count,
        )
