"""The jobs that are under way, and which sequence each of them has."""

import itertools
from collections import defaultdict
from collections.abc import Callable

from surefoot.errors import SurefootError
from surefoot.native.context import Context
from surefoot.scheduler import admission
from surefoot.scheduler.cache.recents import Recents
from surefoot.scheduler.cache.sequence import Sequence
from surefoot.scheduler.job import Group, Job
from surefoot.util.interrupts import suppress


class SequencePool:
    """A lone job runs on the default sequence. One of several may run on a fork of whichever
    sequence shares most with it. Either way it reuses the prefix. Where finished conversations
    are kept, all but interactive jobs run on forks."""

    def __init__(
        self, context: Context, on_retiring: Callable[[Job], None], *, logits_all: bool
    ) -> None:
        self._context = context
        self._on_retiring = on_retiring
        self.default = Sequence(context, context.create_sequence(), keeps_all_logits=logits_all)
        self.jobs: list[Job] = []  # Oldest first.
        self.recents = Recents(context.context_length)

    def sequence_for(self, job: Job) -> Sequence:
        if job.copies_default:
            return self.default.fork()
        if job.is_private:
            return Sequence(self._context, self._context.create_sequence())
        if job.interactive:
            return self.take_default()
        idle = [self.default, *self.recents.sequences]
        if self.recents.most_conversations:
            return admission.best_source(job, idle, self.jobs).fork()
        is_taken = (holder := self._default_holder()) and holder.awaited and not holder.done
        if is_taken or admission.is_default_behind(job, self.default, self.jobs):
            return admission.best_source(job, idle, self.jobs).fork()
        return self.take_default()

    def take_default(self) -> Sequence:
        """A job that was using it carries on undisturbed, on what is now a copy."""
        if (holder := self._default_holder()) and holder.done:
            self._retire(holder)
        elif holder:
            self.default = self.default.fork(take_logits=True)
        return self.default

    def is_default_growing(self) -> bool:
        """Whether tokens that were given to `eval` or `generate` have yet to reach it."""
        holder = self._default_holder()
        if holder is None or holder.done:
            return False
        return holder.interactive and not holder.request.delivered

    def runnable_jobs(self) -> list[Job]:
        willing = [job for job in self.jobs if job.wants_to_run]
        if willing and all(job.parked for job in willing):
            willing[0].parked = False
        runnable = [job for job in willing if not job.parked]
        if len(runnable) > (most := admission.most_jobs_in_a_step()):  # Groups share them.
            counts: defaultdict[Group, itertools.count[int]] = defaultdict(itertools.count)
            chosen = set(sorted(runnable, key=lambda job: next(counts[job.group]))[:most])
            return [job for job in runnable if job in chosen]
        return runnable

    def retire_done(self) -> None:
        """Also frees any sequence that an interrupt left without an owner."""
        for job in [job for job in self.jobs if job.done]:
            self._retire(job)
        self._context.free_sequences_but({sequence.id for sequence in self._sequences()})

    def make_room(self) -> bool:
        """Evicts one cache: an idle one, or else the newest request's, which replays later."""
        if self.recents.evict():
            return True
        if self.default.cached and self._default_holder() is None:
            self.default.evict()
            return True
        keep = next(iter(self.runnable_jobs()), None)
        victims = [job for job in self.jobs if job is not keep and not job.parked]
        if not victims:
            return False
        victim = min(reversed(victims), key=lambda job: job.needs_cache)
        victim.sequence.evict()
        victim.parked = victim.was_evicted = True
        return True

    def note_move(self) -> None:
        """The engine may have emptied every sequence."""
        self.recents.clear()
        for sequence in self._sequences():
            sequence.truncate(len(sequence.tokens))

    def _sequences(self) -> list[Sequence]:
        return [self.default, *self.recents.sequences, *(job.sequence for job in self.jobs)]

    def _retire(self, job: Job) -> None:
        with suppress(SurefootError):  # The model is closed.
            job.sequence.drop_guesses()
        self.jobs.remove(job)
        self._on_retiring(job)
        if job.sequence is not self.default:
            if not job.is_private and job.error is None:
                with suppress(SurefootError):  # Such as that the model is closed.
                    self.recents.keep(job.sequence, len(job.request.prompt))
            job.sequence.free()
        for other in self.jobs:
            other.parked = False

    def _default_holder(self) -> Job | None:
        holders = [job for job in self.jobs if job.sequence is self.default]
        return holders[0] if holders else None
