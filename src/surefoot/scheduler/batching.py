"""Chooses the rows of each native call."""

import math
from dataclasses import dataclass

from surefoot.native.context import AdapterSet, Output, Row
from surefoot.scheduler.job import Job
from surefoot.scheduler.picture_rows import whole_after

# Python handles Ctrl-C, and other requests join, only between calls.
CALL_SECONDS = 0.2
# Below this, a prompt spends more of its time reading weights than multiplying by them.
FEWEST_ROWS = 32
MOST_ROWS = 2048
# Every logits row of a call is held at once: at most 128 MB with the largest vocabularies.
MOST_LOGIT_ROWS = 128
# The engine's kernels work on 4 or 8 tokens at a time.
ROW_MULTIPLE = 8


@dataclass(frozen=True)
class Chunk:
    """One job's rows in a batch. The last `output_count` of them ask for the job's output."""

    job: Job
    tokens: list[int]
    output_count: int
    guess_count: int = 0  # How many of the last tokens are only guesses.

    def rows(self) -> list[Row]:
        sequence, output = self.job.sequence, self.job.output
        first_output = len(self.tokens) - self.output_count
        rows = [
            (sequence.id, token, sequence.cached + i, output if i >= first_output else Output.NONE)
            for i, token in enumerate(self.tokens)
        ]
        if (second := self.job.second_segment) is None:
            return [*rows]
        return [(*row, int(row[2] >= second)) for row in rows]


class Batcher:
    """Every reply gets its next token, and prompts take turns at what is left.

    The smallest calls go first, so that a short one never waits for a long one. But the oldest
    prompt goes first whenever it was passed over in the last step, so that none starves. Equal
    prompts thus run one after another, which ends each soonest and needs the least cache.

    The devices may ask for more rows than the time allows, and for a larger multiple.
    """

    def __init__(self, fewest_rows: int, row_multiple: int) -> None:
        self._fewest_rows = max(fewest_rows, FEWEST_ROWS)
        self._row_multiple = row_multiple
        self._row_budget = self._fewest_rows
        self._owed: set[AdapterSet] = set()  # Those whose oldest prompt was passed over.

    @property
    def most_rows(self) -> int:
        """Of one job in the next step, but for the rest of a two-way span."""
        return self._row_budget + ROW_MULTIPLE

    def plan(self, jobs: list[Job], *, keeps_spans_whole: bool = False) -> list[Chunk]:
        """The jobs have the same adapters, and come oldest first. So do their chunks."""
        adapters = {job.request.adapters for job in jobs[:1]}
        counts = {job: 1 for job in jobs if job.backlog == 1 and not job.is_indivisible}
        prompts = [job for job in jobs if job not in counts]
        order = prompts if self._owed & adapters else sorted(prompts, key=_size)
        room = max(self._row_budget - len(counts), ROW_MULTIPLE)
        shares = _share_out(order, room, self._row_multiple, keeps_spans_whole)
        is_owed = order != prompts and 2 * shares.get(prompts[0], 0) < sum(shares.values())
        self._owed = self._owed | adapters if is_owed else self._owed - adapters
        counts |= shares
        return [_chunk(job, counts[job]) for job in jobs if job in counts]

    def learn(self, rows: int, seconds: float) -> None:
        # Smaller calls are bound by memory, and say little about larger ones.
        if rows >= FEWEST_ROWS // 2 and seconds > 0:
            budget = min(max(int(rows * CALL_SECONDS / seconds), self._fewest_rows), MOST_ROWS)
            self._row_budget = budget - budget % self._row_multiple or budget


def _size(job: Job) -> tuple[bool, int]:
    """One that the cache had no room for would only lose its work again by going ahead."""
    return job.was_evicted, min(job.group.prompt_rows, job.follower_rows)


def _share_out(
    prompts: list[Job], room: int, multiple: int, keeps_spans_whole: bool
) -> dict[Job, int]:
    shares: dict[Job, int] = {}
    logit_room = MOST_LOGIT_ROWS
    for job in prompts:
        if room <= 0 or (job.is_indivisible and job.backlog > room and shares):
            break
        if job.is_indivisible:
            shares[job] = job.backlog
            room -= job.backlog
            continue
        is_wide = job.wants_every_output and job.output == Output.LOGITS
        wanted = min(job.backlog, job.sequence.until_checkpoint())
        if is_wide and logit_room < min(wanted, MOST_LOGIT_ROWS):
            break
        shares[job] = _even_share(wanted, min(room, logit_room) if is_wide else room, multiple)
        room = room - wanted if shares[job] == wanted else 0
        if keeps_spans_whole:  # Only a step's last share is cut, so only that one grows.
            cached = job.sequence.cached
            shares[job] = whole_after(job.request.spans, cached + shares[job]) - cached
        logit_room -= shares[job] * is_wide
    return shares


def _chunk(job: Job, count: int) -> Chunk:
    output_count = count if job.wants_every_output else int(count == job.backlog)
    return Chunk(job, job.request.tokens(job.sequence.cached, count), output_count)


def _even_share(backlog: int, limit: int, multiple: int) -> int:
    """About `limit` rows, chosen so that no short call is left over at the end."""
    share = backlog / math.ceil(backlog / limit)
    if multiple > ROW_MULTIPLE:
        # With the call's other rows it makes whole tiles, and never one row more than a pass.
        return min(backlog, limit - int((limit - share) / multiple) * multiple)
    return min(backlog, math.ceil(share / ROW_MULTIPLE) * ROW_MULTIPLE)
