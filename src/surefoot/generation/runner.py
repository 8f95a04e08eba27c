"""The ways to run a request: for its text, token by token, or only to evaluate a prompt."""

import sys
from collections.abc import Generator, Iterable

from surefoot.generation.job import Job
from surefoot.generation.request import Request, check_length
from surefoot.generation.scheduler import Scheduler
from surefoot.text.tokenizer import Tokenizer

TokenStream = Generator[int, Iterable[int] | None, None]

_WHEN_FULL = "generation has filled the context, so stop sooner"


class Runner:
    def __init__(self, scheduler: Scheduler, tokenizer: Tokenizer) -> None:
        self.scheduler = scheduler
        self._tokenizer = tokenizer
        self._context_length = scheduler.context.context_length

    def text_job(self, request: Request) -> Job:
        """Checks the request now, so that a stream fails where it is made, not where it is read."""
        check_length(request.length, self._context_length, spare=1)
        room = self._context_length - request.length
        request.max_tokens = min(request.max_tokens, room) if request.max_tokens > 0 else room
        request.end_tokens = self._tokenizer.end_tokens
        return Job(request, self._tokenizer)

    def whole_text(self, job: Job) -> Generator[str, None, None]:
        with self.scheduler.running(job):
            self.scheduler.wait(job)
        yield "".join(job.reply.chunks)

    def stream_text(self, job: Job) -> Generator[str, None, None]:
        with self.scheduler.running(job):
            while True:
                self.scheduler.wait(job, until=lambda: job.unread_chunks > 0)
                if job.unread_chunks == 0:
                    return
                job.read_chunks += 1
                yield job.reply.chunks[job.read_chunks - 1]

    def stream_tokens(self, request: Request) -> TokenStream:
        """Goes on past end tokens, until a criterion stops it or the context is full."""
        earlier = len(self.scheduler.default.tokens) if request.appends else 0
        check_length(earlier + request.length, self._context_length)
        request.max_tokens = sys.maxsize
        return self._tokens_of(Job(request, self._tokenizer, interactive=True))

    def evaluate(self, tokens: list[int]) -> None:
        """Appends to the default sequence."""
        if not tokens:
            return
        job = Job(Request(tokens, max_tokens=0, appends=True), self._tokenizer, interactive=True)
        with self.scheduler.running(job):
            self.scheduler.wait(job)

    def _tokens_of(self, job: Job) -> TokenStream:
        request = job.request
        with self.scheduler.running(job):
            while True:
                self.scheduler.wait(job, until=lambda: len(request.delivered) == job.allowed)
                if job.finish_reason is not None:
                    return
                if (added := (yield request.delivered[-1])) is not None:
                    request.extend(self._tokenizer.checked(added))
                check_length(request.length, self._context_length, advice=_WHEN_FULL)
                job.allowed += 1
