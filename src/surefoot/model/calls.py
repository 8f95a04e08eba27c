"""A completion that is checked and ready, and the ways to get its result."""

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from surefoot.scheduler.reply_job import ReplyJob
from surefoot.scheduler.runner import Runner
from surefoot.shapes.responses import Responder, Response
from surefoot.state.prompt_cache import PromptCache
from surefoot.util.interrupts import reraise_interrupt


class Call(abc.ABC):
    @abc.abstractmethod
    def run(self) -> Any:
        """Gives a response, or an iterator of chunks."""


@dataclass(frozen=True)
class HandlerCall(Call):
    """A user's own chat handler, which calls the model as it sees fit."""

    handle: Callable[[], Any]

    def run(self) -> Any:
        return self.handle()


@dataclass(frozen=True)
class JobCall(Call):
    runner: Runner
    job: ReplyJob
    responder: Responder
    cache: PromptCache | None
    stream: bool

    def run(self) -> Response | Iterator[Response]:
        if self.stream:
            return self._chunks()
        self.begin()
        self.runner.run(self.job)
        self.end()
        return self.responder.whole()

    def begin(self) -> None:
        if self.cache:
            self.cache.prepare(self.job)

    def end(self) -> None:
        if self.cache:
            self.cache.keep(self.job)

    def _chunks(self) -> Iterator[Response]:
        job, scheduler = self.job, self.runner.scheduler
        self.begin()
        with scheduler.running(job):
            scheduler.wait(job, until=job.has_news)
            yield from self.responder.opening()
            while job.has_news():
                yield from self.responder.chunks(job.read_chunk())
                scheduler.wait(job, until=job.has_news)
        self.end()
        yield from self.responder.closing()


def run_together(runner: Runner, calls: list[Any], *, raises: bool) -> None:
    """Puts each call's result in its place, or its failure unless it `raises`.

    Nothing else may hold on to a call, since its job keeps the logits of a whole step alive.
    """
    places: dict[ReplyJob, int] = {}

    def settle(at: int, result: Callable[[], Any]) -> None:
        try:
            calls[at] = result()
        except Exception as error:
            reraise_interrupt()
            if raises:
                raise
            calls[at] = error

    def begun() -> Iterator[ReplyJob]:
        for at, call in enumerate(calls):
            if isinstance(call, JobCall):
                call.begin()
                places[call.job] = at
                yield call.job

    def result_of(call: JobCall) -> Response:
        if call.job.error is not None:
            raise call.job.error
        call.end()
        return call.responder.whole()

    def ended(job: ReplyJob) -> None:
        at = places.pop(job)
        settle(at, lambda: result_of(calls[at]))

    runner.run_all(begun(), ended)
    for at, call in enumerate(calls):
        if isinstance(call, HandlerCall):
            settle(at, call.run)
