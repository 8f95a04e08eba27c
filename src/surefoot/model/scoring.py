"""The call that gives the log-probabilities of choices after a prompt."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from surefoot.model.adapter_choice import LoraChoice
from surefoot.model.calls import Call
from surefoot.model.choices import tokenized
from surefoot.model.events import Event, Measured
from surefoot.model.loading import LoadedModel
from surefoot.model.replies import prompt_cache
from surefoot.model.requests import CallSettings, ChatRequest
from surefoot.scheduler.job import Job
from surefoot.scheduler.scoring_job import BranchJob, PromptJob

_Path = tuple[int, ...]


@dataclass(frozen=True)
class ScoreRequest:
    prompt: str | bytes | Sequence[int] | ChatRequest
    choices: Iterable[str | bytes | Sequence[int]]
    lora: LoraChoice | None = None


class ScoreCall(Call):
    """Its one event has, for each choice, the logprob of each token.

    A choice's last token need not be evaluated, so those that differ only there share a job, and
    one of a single token needs none.
    """

    def __init__(self, model: LoadedModel, settings: CallSettings, request: ScoreRequest) -> None:
        model.runner.require_generation()
        prompt, self._choices = tokenized(model, settings, request.prompt, request.choices)
        self._endings: defaultdict[_Path, list[int]] = defaultdict(list)
        for choice in self._choices:
            if len(choice) > 1:
                self._endings[choice[:-1]].append(choice[-1])
        firsts = [choice[0] for choice in self._choices]
        self._prompt_job = PromptJob(prompt, firsts, len(self._endings))
        self._prompt_job.request.adapters = model.adapters.set_for(request.lora)
        self._scored: dict[_Path, tuple[list[float], dict[int, float]]] = {}
        super().__init__(model.scheduler, self._jobs(), self._measured, self._keep)
        self.cached_job = self._prompt_job
        self.cache = prompt_cache(model, settings, self._prompt_job)

    def _jobs(self) -> Iterator[Job]:
        if self._choices:
            yield self._prompt_job
        for path, endings in self._endings.items():
            yield BranchJob(self._prompt_job, path, endings)

    def _keep(self, job: Job) -> None:
        if job.error is not None:
            raise job.error
        if isinstance(job, BranchJob):
            self._scored[job.path] = job.path_logprobs, job.next_logprobs
            self._prompt_job.note_branch_end()

    def _measured(self) -> list[Event]:
        token_count = self._prompt_job.request.length + sum(map(len, self._choices))
        return [Measured(list(map(self._logprobs, self._choices)), token_count)]

    def _logprobs(self, choice: _Path) -> list[float]:
        first = self._prompt_job.next_logprobs[choice[0]]
        if len(choice) == 1:
            return [first]
        middle, last = self._scored[choice[:-1]]
        return [first, *middle, last[choice[-1]]]
