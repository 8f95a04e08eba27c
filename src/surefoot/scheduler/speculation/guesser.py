"""One reply's guesses, from whichever source is likeliest to be right."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from surefoot.scheduler.cache.sequence import Sequence
from surefoot.scheduler.request import Request
from surefoot.scheduler.speculation.drafts import Draft, Run
from surefoot.scheduler.speculation.lookup import Lookup
from surefoot.scheduler.speculation.ngrams import NgramIndex

# A grammar forces the text, but the model may spell it with other tokens.
_FORCED_PRIOR = 0.85
# Each costs a mask.
_MOST_FORCED = 16
# A reply that is this far ahead has not been asked for guesses, or was added to by its caller.
_MOST_NOTED = 256

# Gives up to so many of the next tokens, as far as the reply's grammar fixes their text.
Forced = Callable[[int], list[int]]


class Terms(NamedTuple):
    """What a step can use."""

    most_rows: int  # Of one reply.
    least_chance: float
    history: NgramIndex | None
    is_alone: bool


class Offer(NamedTuple):
    chances: list[float]  # For each guess, that it and all before it are right.
    guesses: Callable[[int], list[int]]  # Gives up to so many.
    seconds: float = 0  # That each takes to make. Infinity is unknown.


class Guesser:
    def __init__(self, request: Request, draft: Draft | None, *, looks_up: bool) -> None:
        """Unless it `looks_up`, only the draft guesses."""
        self._request = request
        self._draft = draft
        self.looks_up = looks_up
        self._lookup: Lookup | None = None
        self._forced = Run(_FORCED_PRIOR)
        self._noted = -_MOST_NOTED

    def offer(
        self, sequence: Sequence, most: int, terms: Terms, forced: Forced | None
    ) -> Offer | None:
        self._catch_up()
        _, least_chance, history, is_alone = terms
        lookup = self._lookup
        tokens, chances = lookup.guess(most, least_chance, history) if lookup else ([], [])
        if forced and self.looks_up:
            run = self._forced
            if not run.pending:  # At least one, to learn from.
                run.pending = forced(len(run.acceptance.chances(_MOST_FORCED, least_chance)) or 1)
            if sure := run.acceptance.chances(min(len(run.pending), most), least_chance):
                tokens, chances = _merged(run.pending[: len(sure)], sure, tokens, chances)
        if (draft := self._draft) and (is_alone or draft.is_shareable):
            drafted = draft.acceptance.chances(most, least_chance)
            if drafted[:1] > chances[:1]:
                return Offer(drafted, partial(draft.guess, self._request, sequence), draft.seconds)
        return Offer(chances, lambda count: tokens[:count]) if tokens else None

    def _catch_up(self) -> None:
        request = self._request
        noted, self._noted = self._noted, -_MOST_NOTED  # After an interrupt, it starts afresh.
        if request.length - noted >= _MOST_NOTED:
            self._forced.pending = []
            ends = request.end_tokens
            self._lookup = Lookup(request.text_tokens(), ends) if self.looks_up else None
        else:
            for token in request.tokens(noted):
                for source in self._lookup, self._forced, self._draft:
                    if source is not None:
                        source.note(token)
        self._noted = request.length


def _merged(
    forced: list[int], sure: list[float], matched: list[int], chances: list[float]
) -> tuple[list[int], list[float]]:
    """A match that agrees with the forced tokens is likelier to be right beyond them too."""
    if matched[: len(forced)] != forced:
        return (forced, sure) if sure[:1] > chances[:1] else (matched, chances)
    gain = max(sure[-1] / chances[len(sure) - 1], 1)
    rest = [gain * chance for chance in chances[len(sure) :]]
    return matched, [*map(max, sure, chances), *rest]
