"""Guesses from a draft model: a smaller model, a function of the user's, or a predictor."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple

from surefoot.errors import InvalidArgumentError, SurefootError
from surefoot.scheduler.cache.sequence import Sequence
from surefoot.scheduler.request import Request
from surefoot.scheduler.speculation.acceptance import Acceptance
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt, suppress

_PRIOR = 0.7
# A draft is judged only while it is used, so one that has failed is tried again after this many
# tokens, and then after twice as many.
_FIRST_PAUSE = 32


class Drafter(NamedTuple):
    # Given the tokens so far, and how many guesses are wanted.
    guess: Callable[[list[int], int], Iterable[int]]
    is_model: bool = False  # Then each guess takes time.


class Run:
    """Guesses that were made together, and how those of their kind have fared."""

    def __init__(self, prior: float) -> None:
        self.acceptance = Acceptance(prior)
        self.pending: list[int] = []

    def note(self, token: int) -> None:
        if self.pending:
            self.acceptance.note(is_right := self.pending[0] == token)
            self.pending = self.pending[1:] if is_right else []


class Draft(Run, ABC):
    """Guesses for one reply that are made on request, and may take time."""

    # Whether it can serve a reply that runs beside others.
    is_shareable = False

    def __init__(self, *, takes_time: bool) -> None:
        super().__init__(_PRIOR)
        self._unused_for, self._pause = 0, _FIRST_PAUSE
        self._has_prompt = False
        # For each guess: a running mean, or infinity until one is timed.
        self.seconds = math.inf if takes_time else 0.0

    def note(self, token: int) -> None:
        self._unused_for = 0 if self.pending else self._unused_for + 1
        super().note(token)
        if self._unused_for == self._pause:
            self.acceptance = Acceptance(max(self.acceptance.rate, _PRIOR))
            self._pause *= 2

    def guess(self, request: Request, sequence: Sequence, count: int) -> list[int]:
        started = time.perf_counter()
        self.pending = self._make(request, sequence, count)
        if self._has_prompt and self.pending:
            # After a pause, a call also evaluates the tokens that it has missed.
            taken = min((time.perf_counter() - started) / len(self.pending), 2 * self.seconds)
            self.seconds = taken if math.isinf(self.seconds) else (3 * self.seconds + taken) / 4
        self._has_prompt = True
        return self.pending[:count]

    @abstractmethod
    def _make(self, request: Request, sequence: Sequence, count: int) -> list[int]: ...


class DrafterDraft(Draft):
    """A draft model has one sequence, which replies would take from each other."""

    def __init__(self, drafter: Drafter, tokenizer: Tokenizer) -> None:
        super().__init__(takes_time=drafter.is_model)
        self._drafter = drafter
        self._tokenizer = tokenizer

    def _make(self, request: Request, sequence: Sequence, count: int) -> list[int]:
        guesses = self._drafter.guess(request.text_tokens(), count)
        try:
            return self._tokenizer.checked(guesses)
        except InvalidArgumentError as error:
            reraise_interrupt()
            raise InvalidArgumentError(f"draft_model gave a bad result. {error}") from None


class PredictorDraft(Draft):
    """From the model's layers for multi-token prediction."""

    is_shareable = True

    def __init__(self) -> None:
        super().__init__(takes_time=True)

    def _make(self, request: Request, sequence: Sequence, count: int) -> list[int]:
        guesses: list[int] = []
        # A fault that matters to the reply comes again in its step, which can recover from it.
        with suppress(SurefootError):
            guesses = sequence.predict(request.tokens(sequence.cached), count)
        if not guesses:  # Or it would go on outbidding other sources.
            self.acceptance.note(is_right=False)
        return guesses
