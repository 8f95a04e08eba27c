"""Decides when a job joins the batch, and whose cache it starts from."""

from surefoot.generation.job import Job
from surefoot.generation.sequence import Sequence, common_prefix

# Beyond this many rows, a step gains little from sharing the weights, and every reply waits longer.
MOST_RUNNING_JOBS = 64
# A page of the cache. A shorter prefix is as quickly evaluated again as waited for.
_PREFIX_WORTH_A_WAIT = 64


def must_wait(job: Job, running: list[Job]) -> bool:
    """For room, or for another job to evaluate a long prefix that both share."""
    if job.interactive:
        return False
    if len(running) >= MOST_RUNNING_JOBS:
        return True
    if job.is_private or job.reusable < _PREFIX_WORTH_A_WAIT:
        return False
    tokens = job.request.prompt[: job.reusable]
    return any(
        common_prefix(tokens, other.request.prompt) >= other.sequence.cached + _PREFIX_WORTH_A_WAIT
        for other in running
        if other.backlog >= _PREFIX_WORTH_A_WAIT and not other.parked and not other.is_private
    )


def cached_prefix(job: Job, sequence: Sequence) -> int:
    return min(common_prefix(job.request.prompt, sequence.tokens), sequence.cached, job.reusable)


def best_source(job: Job, default: Sequence, others: list[Job]) -> Sequence:
    sequences = [default, *(other.sequence for other in others if not other.is_private)]
    return max(sequences, key=lambda sequence: cached_prefix(job, sequence))


def is_default_behind(job: Job, default: Sequence, others: list[Job]) -> bool:
    """Whether a job that a caller waits for has evaluated much more of this one's prompt."""
    best = best_source(job, default, [other for other in others if other.awaited])
    return cached_prefix(job, best) >= cached_prefix(job, default) + _PREFIX_WORTH_A_WAIT


def has_better_head_start(job: Job, sequence: Sequence) -> bool:
    if (saved := job.head_start) is None or not sequence.can_restore(saved):
        return False
    shared = min(common_prefix(job.request.prompt, saved.tokens), saved.valid, job.reusable)
    return shared > cached_prefix(job, sequence)
