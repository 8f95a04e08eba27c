"""Adds guesses to the steps in which only replies run."""

from surefoot.native.context import Context
from surefoot.scheduler.batching import FEWEST_ROWS, Chunk
from surefoot.scheduler.job import Job
from surefoot.scheduler.speculation.costs import Costs, MeasuredCosts
from surefoot.scheduler.speculation.depths import Bid, choose_depths
from surefoot.scheduler.speculation.guesser import Terms
from surefoot.scheduler.speculation.ngrams import History

# With its guesses. After a wrong one, a single step can then evaluate them all again.
_MOST_ROWS_OF_A_REPLY = FEWEST_ROWS
# Of its prompt, so that a like prompt finds the reply's first tokens.
_REMEMBERED_ENDING = 8


class Speculator:
    def __init__(self, context: Context, *, has_experts: bool) -> None:
        self._context = context
        self._has_experts = has_experts
        self.history: History | None = History()
        self.costs = self._fresh_costs()

    def note_move(self) -> None:
        self.costs = self._fresh_costs()

    def remember(self, job: Job) -> None:
        """As it is retired. Its own index is then of no more use."""
        request, guesser, job.guesser = job.request, job.guesser, None
        is_wanted = guesser and guesser.looks_up and not self.costs.is_repeatable
        if self.history and is_wanted and request.delivered:
            start = request.length - len(request.delivered) - _REMEMBERED_ENDING
            self.history.add(request.text_tokens(max(start, 0)))

    def forget(self) -> None:
        self.history = self.history and History()

    def guess(self, jobs: list[Job], rows: int) -> list[list[int]] | None:
        """For each job of a step that has so many rows. None if the step can run as it is."""
        costs = self.costs
        if len(jobs) > costs.most_replies or rows >= costs.sizes[-1]:
            return None
        history = self.history.index if self.history and not costs.is_repeatable else None
        terms = Terms(_MOST_ROWS_OF_A_REPLY, costs.least_chance, history, len(jobs) == 1)
        offers = [job.offer_guesses(terms) for job in jobs]
        if not any(offers):
            return None
        bids = [
            Bid(offer.chances, costs.of_drafting(offer.seconds), self._replayed_rows(job))
            if offer
            else Bid([])
            for job, offer in zip(jobs, offers, strict=True)
        ]
        guesses: list[list[int]] = []
        for job, offer, depth in zip(jobs, offers, choose_depths(bids, rows, costs), strict=True):
            try:
                guesses.append(offer.guesses(depth) if offer and depth else [])
            except BaseException as error:
                job.fail(error)
                guesses.append([])
        return guesses if any(guesses) or any(job.error for job in jobs) else None

    def with_guesses(self, chunks: list[Chunk]) -> list[Chunk]:
        """Beside a prompt, there is no idle arithmetic for guesses to use."""
        if not reply_count(chunks):
            return chunks
        rows = sum(len(chunk.tokens) for chunk in chunks)
        guesses = self.guess([chunk.job for chunk in chunks], rows)
        return [*map(extended, chunks, guesses)] if guesses else chunks

    def _replayed_rows(self, job: Job) -> int:
        return job.backlog if self._context.is_recurrent else 0

    def _fresh_costs(self) -> Costs:
        placement = self._context.placement()
        if all(device.device == "cpu" for device in placement):
            return MeasuredCosts(are_rows_cheap=not self._has_experts)
        is_split = any(device.device == "cpu" and device.layers for device in placement)
        return Costs(are_rows_cheap=not (is_split or self._has_experts))


def extended(chunk: Chunk, guesses: list[int]) -> Chunk:
    count = len(guesses)
    return Chunk(chunk.job, chunk.tokens + guesses, chunk.output_count + count, count)


def reply_count(chunks: list[Chunk]) -> int:
    """0 unless they are all replies."""
    return len(chunks) if all(map(_ends_a_reply, chunks)) else 0


def _ends_a_reply(chunk: Chunk) -> bool:
    job, known = chunk.job, len(chunk.tokens) - chunk.guess_count
    return bool(job.request.delivered) and known == job.backlog
