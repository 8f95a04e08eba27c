"""A task while a worker runs it."""

import abc
import itertools
from collections.abc import Callable, Iterable

from surefoot.model.calls import JobCall
from surefoot.scheduler.admission import MOST_RUNNING_JOBS
from surefoot.scheduler.job import Group, Job
from surefoot.scheduler.scheduler import Scheduler
from surefoot.server.tasks import Progress
from surefoot.server.worker.messages import Report, forget_scores
from surefoot.shapes.responses import Response

# A chunk takes as much memory as this many entries of logprobs.
_CHUNK_WEIGHT = 3


class Client(Group):
    """What the tasks of one request have in common."""

    is_paused = False
    is_abandoned = False


class Activity(abc.ABC):
    """It has news at once. Its first report submits its jobs, and says that it was accepted."""

    client: Client  # Set before its first report.

    @abc.abstractmethod
    def has_news(self) -> bool: ...

    @abc.abstractmethod
    def report(self) -> Report:
        """Raises what a job failed with."""

    @abc.abstractmethod
    def abandon(self) -> None: ...

    def follow_client(self) -> None:  # noqa: B027 (only a stream is ever paused)
        """Pauses or goes on, as its client now says."""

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
        self._waiting = iter(jobs)  # Each may be made only when it is asked for.
        self._running: list[Job] = []
        self._result = result

    def has_news(self) -> bool:
        return not self._running or any(job.done for job in self._running)

    def report(self) -> Report:
        for job in self._running:
            if job.error is not None:
                raise job.error
        self._running = [job for job in self._running if not job.done]
        for job in itertools.islice(self._waiting, MOST_RUNNING_JOBS - len(self._running)):
            job.group = self.client
            self._running.append(job)
            self._scheduler.submit(job)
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
        self._allowed = call.job.allowed
        self._read_scores = self._sent_scores = 0

    def has_news(self) -> bool:
        job = self._call.job
        return len(job.request.delivered) > self._known_tokens or job.done or not self._is_submitted

    def report(self) -> Report:
        call, job = self._call, self._call.job
        if not self._is_submitted:
            self._is_submitted = True
            job.group = self.client
            call.runner.scheduler.submit(job)
            return Report(self._id, Progress([] if self._is_prompt_known else job.request.prompt))
        if job.error is not None:
            raise job.error
        if call.stream:
            return self._stream_report()
        if not job.done:
            return Report(self._id, self._gain(0))
        weight = self._weight(len(job.request.scored) + len(job.request.scored_prompt))
        return Report(self._id, self._gain(0), [], True, call.responder.whole(), weight=weight)

    def follow_client(self) -> None:
        self._call.job.allowed = 0 if self.client.is_paused else self._allowed

    def abandon(self) -> None:
        self._call.job.abandoned = True

    def afterwards(self) -> Callable[[], None] | None:
        return self._call.end if self._call.cache else None

    def _stream_report(self) -> Report:
        job, earlier = self._call.job, self._sent_scores
        prompt_scores = 0 if self._is_opened else len(job.request.scored_prompt)
        chunks = self._new_chunks()
        sent = self._sent_scores
        forget_scores(job.request.scored_prompt, 0, prompt_scores)
        forget_scores(job.request.scored, earlier, sent)
        weight = _CHUNK_WEIGHT * len(chunks) + self._weight(prompt_scores + sent - earlier)
        gain = self._gain(len(chunks))
        return Report(self._id, gain, chunks, job.done, sent_scores=sent, weight=weight)

    def _weight(self, score_count: int) -> int:
        return score_count * (1 + (self._call.job.request.top_logprobs or 0))

    def _new_chunks(self) -> list[Response]:
        job, responder = self._call.job, self._call.responder
        chunks = [] if self._is_opened else responder.opening()
        self._is_opened = True
        while job.has_news():
            piece = job.read_chunk()
            self._read_scores += len(piece.scored)
            if made := responder.chunks(piece):  # Otherwise the responder holds its scores back.
                chunks += made
                self._sent_scores = self._read_scores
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
