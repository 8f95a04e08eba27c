"""Guesses that a reply goes on as its prompt did, or itself, or an earlier reply."""

from bisect import bisect_right
from collections.abc import Collection

from surefoot.scheduler.speculation.acceptance import Acceptance
from surefoot.scheduler.speculation.ngrams import (
    BOUNDARY,
    LONGEST_MATCH,
    NgramIndex,
    match_length,
)

# Matches are classed by their length, from each of these on.
_LENGTHS = (0, 1, 2, 3, 4, 6, 8, 16, LONGEST_MATCH)
_CLASSES = [bisect_right(_LENGTHS, length) - 1 for length in range(LONGEST_MATCH + 1)]
# For each class, about how often SmolLM2's next token is the match's.
_PRIORS = (0, 0.15, 0.33, 0.5, 0.6, 0.68, 0.8, 0.92, 0.97)
_RESUMED_PRIORS = (0.35, 0.7, 0.8, 0.85, 0.85, 0.85, 0.85, 0.92, 0.97)

# An edit changes a few tokens, and then takes its source up again. So for a while after a match of
# this length ends, the next few tokens of its source are searched too.
_QUOTATION = 8
_LONGEST_EDIT = 8


class _Match:
    """`rates` are those of its kind, by class."""

    __slots__ = ("length", "place", "rates", "source")

    def __init__(self, source: list[int], length: int, place: int, rates: list[Acceptance]) -> None:
        self.source, self.length, self.place, self.rates = source, length, place, rates

    def acceptance(self, ahead: int = 0) -> Acceptance:
        return self.rates[_CLASSES[min(self.length + ahead, LONGEST_MATCH)]]


class Lookup:
    """It follows a match for as long as that is right, and only then looks for another. Every
    token says whether the match was right, so it learns even where no guess is worth a row."""

    def __init__(self, tokens: list[int], end_tokens: Collection[int]) -> None:
        self._index = NgramIndex(tokens)
        self._stops = {BOUNDARY, *end_tokens}  # An end token is never evaluated.
        self._own, self._earlier, self._resumed = (
            [*map(Acceptance, priors)] for priors in (_PRIORS, _PRIORS, _RESUMED_PRIORS)
        )
        self._match: _Match | None = None
        self._quotation: _Match | None = None  # The last, as it ended.
        self._edited = 0  # Tokens since then.

    def note(self, token: int) -> None:
        self._index.append(token)
        self._edited += 1
        if (match := self._match) is None:
            return
        is_right = match.place < len(match.source) and match.source[match.place] == token
        match.acceptance().note(is_right)
        if is_right:
            match.place += 1
            match.length += 1
            return
        self._match = None
        if match.length >= (_QUOTATION // 2 if match.rates is self._resumed else _QUOTATION):
            self._quotation, self._edited = match, 0

    def guess(
        self, most: int, least_chance: float, history: NgramIndex | None
    ) -> tuple[list[int], list[float]]:
        """Tokens, and for each the chance that it and all before it are right."""
        tokens: list[int] = []
        chances: list[float] = []
        if (match := self._match) is None:
            match = self._match = self._best_match(history)
        if match is None:
            return tokens, chances
        # A match that runs into the text's end is a loop, and goes on with its own guesses.
        period, chance = len(match.source) - match.place, 1.0
        for ahead in range(most if period > 0 else 0):
            chance *= match.acceptance(ahead).rate
            token = match.source[match.place + ahead] if ahead < period else tokens[ahead - period]
            if chance < least_chance or token in self._stops:
                break
            tokens.append(token)
            chances.append(chance)
        return tokens, chances

    def _best_match(self, history: NgramIndex | None) -> _Match | None:
        text, matches = self._index.tokens, []
        if self._quotation and self._edited <= _LONGEST_EDIT:
            matches += self._resumptions(self._quotation)
        for index, rates in (self._index, self._own), (history, self._earlier):
            if index is not None and (found := index.find(text))[0]:
                matches.append(_Match(index.tokens, *found, rates))
        return max(matches, key=lambda match: match.acceptance().rate, default=None)

    def _resumptions(self, quotation: _Match) -> list[_Match]:
        """The longest match near its end. Without one, a token may have replaced a token."""
        text, source, start = self._index.tokens, quotation.source, quotation.place + 1
        places = range(start, min(start + _LONGEST_EDIT, len(source)))
        lengths = [match_length(text, source, place) for place in places]
        if not lengths or (self._edited and not any(lengths)):
            return []
        return [
            _Match(source, length := max(lengths), start + lengths.index(length), self._resumed)
        ]
