"""A request while it runs, as the scheduler sees it."""

import sys
from collections.abc import Callable
from typing import Literal

from surefoot.native.context import Output, Row
from surefoot.native.handles import Floats
from surefoot.scheduler.cache.sequence import SavedSequence, Sequence, common_prefix
from surefoot.scheduler.picture_rows import whole_before
from surefoot.scheduler.request import Request
from surefoot.scheduler.speculation.guesser import Guesser, Offer, Terms
from surefoot.util.interrupts import is_interrupt

FinishReason = Literal["stop", "length"]


class Group:
    """The jobs of one call, such as a batch. Groups take turns, however many jobs each has."""

    def __init__(self) -> None:
        self.prompt_rows = 0  # How many its jobs have asked for so far.


class Job:
    """Only evaluates its prompt. Subclasses make something of the outputs."""

    output = Output.LOGITS
    # Whether it runs on a new sequence, and so neither uses nor disturbs the default one.
    is_private = False
    # Whether that sequence begins as a copy of the default one.
    copies_default = False
    # Whether all its tokens must be in one call, as they attend to each other both ways.
    is_indivisible = False
    # Where the second text of a pair begins, whose tokens are of another type.
    second_segment: int | None = None

    def __init__(self, request: Request, *, interactive: bool = False) -> None:
        """An `interactive` job takes over the default sequence, whoever is using it."""
        self.request = request
        self.interactive = interactive
        self.group = Group()  # To share one, set it before the job is submitted.
        self.finish_reason: FinishReason | None = None
        self.error: BaseException | None = None
        self.awaited = True  # False while its caller is away, between two reads.
        self.abandoned = False
        self.parked = False  # It gave up its cache, and waits for room.
        self.was_evicted = False
        self.follower_rows = sys.maxsize  # The fewest that a group waiting for its prefix wants.
        self.guesser: Guesser | None = None
        self.head_start: SavedSequence | None = None  # To begin from, unless there is better.
        self.wants_saving = False
        self.saved: SavedSequence | None = None  # Its sequence as it finished, if wanted.
        self.is_queued = True
        self.cached_tokens = 0  # How many of its tokens it found evaluated when it started.
        self.on_leaving_queue: Callable[[Job], None] | None = None
        self.shared_with: dict[Job, int] = {}  # While queued: its prefix in common with each.
        self.sequence: Sequence

    @property
    def done(self) -> bool:
        return self.finish_reason is not None or self.error is not None or self.abandoned

    @property
    def wants_to_run(self) -> bool:
        return not self.done

    @property
    def needs_cache(self) -> bool:
        """Otherwise its cache is among the first to be evicted."""
        return self.wants_to_run

    @property
    def wants_every_output(self) -> bool:
        """Otherwise only its last token's."""
        return self.sequence.keeps_all_logits

    @property
    def backlog(self) -> int:
        """How many of the request's tokens are still to be evaluated."""
        return self.request.length - self.sequence.cached

    @property
    def reusable(self) -> int:
        """How many of its tokens may come from a cache, since their outputs are not needed."""
        return self.request.length - 1

    def leave_queue(self) -> None:
        self.is_queued, self.shared_with = False, {}
        if self.on_leaving_queue:
            self.on_leaving_queue(self)

    def attach(self, sequence: Sequence) -> None:
        """Keeps what the sequence shares with the request."""
        self.sequence = sequence
        request = self.request
        sequence.switch_to(request.adapters)
        is_appending = request.appends
        if is_appending:
            shared, request.spans = sequence.whole_pictures()
            request.prompt, request.appends = sequence.tokens[:shared] + request.prompt, False
        else:
            shared = common_prefix(sequence.tokens, request.tokens())
        shared = min(shared, self.reusable)
        if sequence.spans is not request.spans:  # Another picture's first ids can match by chance.
            shared = whole_before(request.spans, shared)
        sequence.truncate(shared)
        sequence.spans = request.spans
        if not self.is_private:
            sequence.plan_checkpoints(len(request.prompt), is_appending=is_appending)

    def prepare(self, *, is_alone: bool) -> None:
        """Before each step in which it may run."""

    def next_row(self) -> Row | None:
        """If all that it wants of the next step is the output of one token."""
        return None

    def take_next(self, token: int, logits: Floats) -> None:
        """As `take`, after `next_row`."""
        self.take([token], logits, 0)

    def take(self, tokens: list[int], outputs: Floats, guess_count: int) -> None:
        """After the engine has evaluated `tokens`. `outputs` are those of the last few."""
        self.sequence.record(tokens, outputs)
        if self.backlog == 0:
            self.finish_reason = "length"

    def fail(self, error: BaseException) -> None:
        """What a callback raises is its own request's alone, whichever thread ran the step. What
        a signal handler raises is that thread's."""
        if is_interrupt(error):
            raise error
        self.error = error

    def offer_guesses(self, terms: Terms) -> Offer | None:
        """For a step that evaluates all of its backlog."""
        return None

    def use_guess(self) -> bool:
        """Takes its next token without a call to the engine, if it has guessed the last one."""
        return False

    def recover(self) -> None:
        """After an interrupt at any point in a step, rebuilds the rest from the request."""
        if not self.done:
            self.attach(self.sequence)
