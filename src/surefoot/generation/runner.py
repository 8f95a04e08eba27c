"""The ways to run a request: for its text, token by token, or only to evaluate a prompt."""

import sys
from collections.abc import Generator, Iterable

from surefoot.errors import ContextOverflowError, InvalidArgumentError
from surefoot.generation.job import Job
from surefoot.generation.request import Request
from surefoot.generation.scheduler import Scheduler
from surefoot.text.tokenizer import Tokenizer

TokenStream = Generator[int, Iterable[int] | None, None]


class Runner:
    def __init__(self, scheduler: Scheduler, tokenizer: Tokenizer) -> None:
        self.scheduler = scheduler
        self._tokenizer = tokenizer
        self._context_length = scheduler.context.context_length

    def text_job(self, request: Request) -> Job:
        """Checks the request now, so that a stream fails where it is made, not where it is read."""
        self._check_prompt(request.length, spare=1)
        room = self._context_length - request.length
        request.max_tokens = min(request.max_tokens, room) if request.max_tokens > 0 else room
        request.end_tokens = self._tokenizer.end_tokens
        return Job(request, self._tokenizer)

    def stream_text(self, job: Job) -> Generator[str, None, None]:
        sent = 0

        def has_news() -> bool:
            return len(job.reply.chunks) > sent

        with self.scheduler.running(job):
            while True:
                self.scheduler.wait(job, until=has_news)
                if not has_news():
                    return
                sent += 1
                yield job.reply.chunks[sent - 1]

    def stream_tokens(self, request: Request) -> TokenStream:
        """Goes on past end tokens, until a criterion stops it or the context is full."""
        self._check_prompt(request.length)
        request.max_tokens = sys.maxsize
        job = Job(request, self._tokenizer, interactive=True)
        with self.scheduler.running(job):
            while True:
                self.scheduler.wait(job, until=lambda: len(request.delivered) == job.allowed)
                if job.finish_reason is not None:
                    return
                if (added := (yield request.delivered[-1])) is not None:
                    request.extend(self._tokenizer.checked(added))
                self._check_prompt(request.length)
                job.allowed += 1

    def evaluate(self, tokens: list[int]) -> None:
        """Appends to the default sequence."""
        if not tokens:
            return
        request = Request(self.scheduler.default.tokens + tokens, max_tokens=0)
        self._check_prompt(request.length)
        job = Job(request, self._tokenizer, interactive=True)
        with self.scheduler.running(job):
            self.scheduler.wait(job)

    def _check_prompt(self, length: int, spare: int = 0) -> None:
        if length == 0:
            raise InvalidArgumentError("The prompt has no tokens")
        if length + spare > self._context_length:
            raise ContextOverflowError(
                f"Requested tokens ({length}) exceed context window of {self._context_length}: "
                "shorten the prompt, or load the model with a larger n_ctx"
            )
