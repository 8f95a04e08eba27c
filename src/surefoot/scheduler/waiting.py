"""The jobs that wait to join the batch, and whose turn is next."""

import itertools
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from surefoot.scheduler import admission
from surefoot.scheduler.job import Group, Job

# A prompt is long beside another if it has this many times the tokens.
_SHORT_BESIDE = 4
_SHORTEST_LONG_PROMPT = 256


@dataclass
class _Followers:
    """Jobs that wait for one prefix of one job's prompt."""

    jobs: dict[Job, None] = field(default_factory=dict)
    fewest_rows: int = sys.maxsize


class WaitingJobs:
    """A free place goes to the group that has fewest, and among equals to the longest waiting.

    A job enters its next place before it leaves its last, so that an interrupt cannot lose it.
    """

    def __init__(self) -> None:
        self._lines: OrderedDict[Group, OrderedDict[Job, None]] = OrderedDict()
        # By leader and prefix. They hold no places, and cost a step nothing.
        self._followers: dict[Job, dict[int, _Followers]] = {}

    def __bool__(self) -> bool:
        return bool(self._lines or self._followers)

    def add(self, job: Job) -> None:
        self._lines.setdefault(job.group, OrderedDict())[job] = None

    def admit(self, running: list[Job], start: Callable[[Job], None]) -> None:
        """Looks only at as many as there is room for, however long the queue."""
        held = Counter(job.group for job in running)

        def call(job: Job) -> None:
            if job not in running and not job.done and self._follows(job, running):
                return
            start(job)
            if job.wants_to_run and job not in running:
                running.append(job)
                held[job.group] += 1

        for leader in list(self._followers):
            # One takes its copy of the prefix now, as the leader may be gone when a place is free.
            if (heir := self._release(leader)) and len(running) < admission.most_jobs_in_a_step():
                call(heir)
                self._remove(heir)
        while job := self._next(running, held):
            call(job)
            self._remove(job)

    def _next(self, running: list[Job], held: Counter[Group]) -> Job | None:
        if (job := self._first_of_fewest(held)) is None:
            return None
        places = admission.MOST_RUNNING_JOBS
        if job.done or len(running) < places:
            return job
        # It joins beside groups that have more than their share, which then shrink to that.
        if held[job.group] < places // len({job.group, *held}):
            return job
        # Or beside prompts that are far from needing a row in every step.
        if len(running) >= admission.most_jobs_in_a_step():
            return None
        backlog = sorted(other.backlog for other in running)[len(running) - places // 2 - 1]
        if backlog >= _SHORTEST_LONG_PROMPT:
            for group, line in itertools.islice(self._lines.items(), places):
                first = next(iter(line), None)
                if first and not held[group] and first.request.length <= backlog // _SHORT_BESIDE:
                    return first
        return None

    def _first_of_fewest(self, held: Counter[Group]) -> Job | None:
        best = None
        for group, line in self._lines.items():
            if not line:  # An interrupt left it.
                del self._lines[group]
                return self._first_of_fewest(held)
            if best is None or held[group] < held[best]:
                best = group
            if not held[best]:
                break
        return None if best is None else next(iter(self._lines[best]))

    def _remove(self, job: Job) -> None:
        line = self._lines[job.group]
        del line[job]
        if line:
            self._lines.move_to_end(job.group)
        else:
            del self._lines[job.group]

    def _follows(self, job: Job, running: list[Job]) -> bool:
        if (awaited := admission.prefix_to_wait_for(job, running)) is None:
            return False
        leader, shared = awaited
        followers = self._followers.setdefault(leader, {}).setdefault(shared, _Followers())
        followers.jobs[job] = None
        rows = job.group.prompt_rows + job.request.length
        followers.fewest_rows = min(followers.fewest_rows, rows)
        leader.follower_rows = min(leader.follower_rows, rows)
        leader.sequence.want_checkpoint(shared)  # It will have gone past by the next step.
        return True

    def _release(self, leader: Job) -> Job | None:
        """Those that have no more to wait for go back to the front. Gives the first."""
        first, waits = None, self._followers[leader]
        for shared, followers in reversed(list(waits.items())):
            if leader.wants_to_run and not leader.parked and leader.sequence.cached < shared:
                leader.sequence.want_checkpoint(shared)  # An interrupt makes it forget.
                continue
            for job in reversed(followers.jobs):
                self.add(job)
                self._lines[job.group].move_to_end(job, last=False)
                self._lines.move_to_end(job.group, last=False)
                first = first if job.done else job
            del waits[shared]
        leader.follower_rows = min((w.fewest_rows for w in waits.values()), default=sys.maxsize)
        if not waits:
            del self._followers[leader]
        return first
