"""One model's use of a cache. A cache that fails never fails a request."""

from dataclasses import dataclass

from surefoot.errors import CacheWarning, InvalidArgumentError
from surefoot.scheduler.cache.sequence import common_prefix
from surefoot.scheduler.job import Job
from surefoot.scheduler.scheduler import Scheduler
from surefoot.state.caches import BaseLlamaCache
from surefoot.state.identity import ModelIdentity
from surefoot.state.llama_state import sequence_of, state_of
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.warn import warn


@dataclass(frozen=True)
class PromptCache:
    cache: BaseLlamaCache
    identity: ModelIdentity  # With the job's adapters.
    tokenizer: Tokenizer
    scheduler: Scheduler
    seed: int

    def prepare(self, job: Job) -> None:
        """Before it is submitted."""
        job.wants_saving = True
        prompt, adapters, identity = job.request.prompt, job.request.adapters, self.identity
        self.cache._meet(identity)
        known = self._prefix_to_beat(prompt) if self.scheduler.default.adapters == adapters else 0
        try:
            if known < job.reusable and (state := self.cache._lookup(prompt, identity, known)):
                job.head_start = sequence_of(state, identity, self.tokenizer, adapters)
        except InvalidArgumentError:
            reraise_interrupt()  # Otherwise it is damaged.
        except OSError as error:
            reraise_interrupt()
            warn(f"The prompt cache cannot be read, so it is skipped: {error}", CacheWarning)

    def _prefix_to_beat(self, prompt: list[int]) -> int:
        scheduler, context = self.scheduler, self.scheduler.context
        shared = common_prefix(prompt, scheduler.default.tokens)
        if shared and (context.is_recurrent or context.frees_windows):  # Only the engine knows.
            return scheduler.between_steps(lambda: scheduler.default.prefix_to_beat(shared))
        return min(shared, scheduler.default.cached)

    def keep(self, job: Job) -> None:
        """After it has finished."""
        if (saved := self.scheduler.take_saved(job)) is None:
            return
        try:
            self.cache._keep(
                job.request.tokens(), self.identity, lambda owner: state_of(saved, owner, self.seed)
            )
        except OSError as error:
            reraise_interrupt()
            warn(f"The reply's state is not cached: {error}", CacheWarning)
