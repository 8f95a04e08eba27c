"""How often one kind of guess is right."""

# What is assumed at first counts as this many guesses.
_PRIOR_WEIGHT = 4
# About how many guesses it remembers, since a reply may go from quoting to inventing.
_MEMORY = 64


class Acceptance:
    __slots__ = ("_weight", "rate")

    def __init__(self, prior: float) -> None:
        self.rate = prior
        self._weight = _PRIOR_WEIGHT

    def note(self, is_right: bool) -> None:
        if self._weight < _MEMORY:
            self._weight += 1
        self.rate += (is_right - self.rate) / self._weight

    def chances(self, most: int, least_chance: float) -> list[float]:
        """For each guess of a run, that it and all before it are right."""
        powers = (self.rate**count for count in range(1, most + 1))
        return [chance for chance in powers if chance >= least_chance]
