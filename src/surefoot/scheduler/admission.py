"""Decides when a job joins the batch, and whose cache it starts from."""

from surefoot.scheduler.cache.recents import Recents
from surefoot.scheduler.cache.sequence import Sequence, common_prefix
from surefoot.scheduler.job import Job

# Beyond this many rows, a step gains little from sharing the weights, and every reply waits longer.
MOST_RUNNING_JOBS = 64
# A page of the cache. A shorter prefix is as quickly evaluated again as waited for.
_PREFIX_WORTH_A_WAIT = 64


def most_jobs_in_a_step() -> int:
    """With the newcomers that may join when all places are taken."""
    return 2 * MOST_RUNNING_JOBS


def prefix_to_wait_for(job: Job, running: list[Job]) -> tuple[Job, int] | None:
    """Another job that has yet to evaluate a long prefix that both share, and its length."""
    if job.is_private or job.reusable < _PREFIX_WORTH_A_WAIT:
        return None
    for other in running:
        if other.backlog < _PREFIX_WORTH_A_WAIT or other.parked or other.is_private:
            continue
        if other.request.adapters != job.request.adapters:
            continue
        if (shared := job.shared_with.get(other)) is None:
            shared = job.shared_with[other] = shared_prefix(job, other.request.prompt)
        if shared >= other.sequence.cached + _PREFIX_WORTH_A_WAIT:
            return other, shared
    return None


def shared_prefix(job: Job, tokens: list[int]) -> int:
    return min(common_prefix(job.request.prompt, tokens), job.reusable)


def usable_prefix(job: Job, sequence: Sequence) -> int:
    return shared_prefix(job, sequence.tokens) if sequence.adapters == job.request.adapters else 0


def cached_prefix(job: Job, sequence: Sequence) -> int:
    return sequence.reach(usable_prefix(job, sequence))


def best_source(job: Job, idle: list[Sequence], others: list[Job]) -> Sequence:
    sequences = [*idle, *(other.sequence for other in others if not other.is_private)]
    # Among equals, the one that shows best where a checkpoint is missing.
    shared = {sequence: usable_prefix(job, sequence) for sequence in sequences}
    return max(
        sequences, key=lambda each: (each.reach(shared[each]), min(shared[each], each.cached))
    )


def is_default_behind(job: Job, default: Sequence, others: list[Job]) -> bool:
    """Whether a job that a caller waits for has evaluated much more of this one's prompt."""
    best = best_source(job, [default], [other for other in others if other.awaited])
    return cached_prefix(job, best) >= cached_prefix(job, default) + _PREFIX_WORTH_A_WAIT


def take_head_start(job: Job, sequence: Sequence, recents: Recents) -> None:
    """Restores the job's saved sequence, if that spares more of its prompt."""
    if (saved := job.head_start) is None or not sequence.can_restore(saved):
        return
    sequence.switch_to(job.request.adapters)
    own, offered = shared_prefix(job, sequence.tokens), shared_prefix(job, saved.tokens)
    is_its_own = saved.tokens == sequence.tokens and saved.valid <= sequence.cached
    if min(offered, saved.valid) > sequence.prefix_to_beat(own) and not is_its_own:
        recents.leave_room(saved.valid)
        sequence.restore(saved, to_reuse=(own, offered))
