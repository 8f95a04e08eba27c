"""The jobs that score choices: one evaluates the prompt, and the others carry on from its forks."""

from surefoot.native.handles import Floats
from surefoot.scheduler.job import Job
from surefoot.scheduler.logprobs import logprobs_of
from surefoot.scheduler.request import Request


class PromptJob(Job):
    """Scores the tokens that may come next, and then idles until its branches have ended.

    If it loses its cache meanwhile, it evaluates the prompt again, once for all of them.
    """

    def __init__(self, request: Request, next_tokens: list[int], branch_count: int) -> None:
        super().__init__(request)
        self.next_logprobs = dict.fromkeys(next_tokens, 0.0)
        self._branches_left = branch_count

    @property
    def wants_to_run(self) -> bool:
        return not self.done and self.backlog > 0

    @property
    def needs_cache(self) -> bool:
        return not self.done

    @property
    def can_be_forked(self) -> bool:
        return not self.done and not self.is_queued and self.backlog == 0

    def take(self, tokens: list[int], outputs: Floats, guess_count: int) -> None:
        if is_last := len(tokens) == self.backlog:
            _fill(self.next_logprobs, outputs[-1])
        self.sequence.record(tokens, outputs)
        if is_last and not self._branches_left:
            self.finish_reason = "stop"

    def note_branch_end(self) -> None:
        self._branches_left -= 1
        if not self._branches_left:
            self.finish_reason = "stop"


class BranchJob(Job):
    """Evaluates a `path` after the prompt. It scores that from its second token on, and the tokens
    that may come next."""

    is_private = True

    def __init__(self, source: PromptJob, path: tuple[int, ...], next_tokens: list[int]) -> None:
        prompt, adapters = [*source.request.prompt, *path], source.request.adapters
        super().__init__(
            Request(prompt, max_tokens=0, adapters=adapters, spans=source.request.spans)
        )
        self.path = path
        self.path_logprobs: list[float] = []
        self.next_logprobs = dict.fromkeys(next_tokens, 0.0)
        self._source = source
        self._start = source.request.length

    @property
    def wants_to_run(self) -> bool:
        return not self.done and (self._has_prompt or self._source.can_be_forked)

    @property
    def wants_every_output(self) -> bool:
        return True

    @property
    def reusable(self) -> int:
        return self._start + len(self.path_logprobs)

    def prepare(self, *, is_alone: bool) -> None:
        if not self._has_prompt:
            empty, self.sequence = self.sequence, self._source.sequence.fork()
            empty.free()

    def take(self, tokens: list[int], outputs: Floats, guess_count: int) -> None:
        # A row gives the odds of the token after its own. A replay passes over those it has.
        for place, logits in enumerate(outputs, self.sequence.cached - self._start + 1):
            if place == len(self.path):
                _fill(self.next_logprobs, logits)
            elif place > len(self.path_logprobs):
                self.path_logprobs += logprobs_of([self.path[place]], logits)
        self.sequence.record(tokens, outputs[:0])
        if self.backlog == 0:
            self.finish_reason = "stop"

    @property
    def _has_prompt(self) -> bool:
        return self.sequence.cached >= self._start


def _fill(logprobs: dict[int, float], logits: Floats) -> None:
    tokens = list(logprobs)
    logprobs.update(zip(tokens, logprobs_of(tokens, logits), strict=True))
