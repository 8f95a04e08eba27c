"""What a step costs by its number of rows, in steps of one row."""

import math

import numpy as np

# A GPU keeps the logits of this many rows, which with the largest vocabularies take 64 MB.
MOST_ROWS = 64

# A draft model's token, until it is timed, and where time may not count.
_DRAFT_TOKEN = 0.15


class Costs:
    """Fixed ones, for a GPU. Its bits depend on a step's rows, so for a seed to repeat, those must
    depend only on tokens."""

    # Each size of step has a CUDA graph of its own.
    sizes: tuple[int, ...] = (2, 4, 8, 16, 32)
    least_chance = 0.3
    # With more, looking guesses up would be a noticeable part of so short a step.
    most_replies = 4
    is_repeatable = True

    def __init__(self, *, are_rows_cheap: bool) -> None:
        """They are not if a row has experts of its own to read, or runs partly on the CPU. These
        figures are meant to be too high, so that only likely guesses are taken."""
        first, each = (1.3, 0.05) if are_rows_cheap else (1.1, 0.6)
        self.by_rows = [0.0, 1.0, *(first + each * added for added in range(1, 2 * MOST_ROWS))]

    def of_drafting(self, seconds: float) -> float:
        """Of a guess that takes so long to make."""
        return _DRAFT_TOKEN if seconds else 0

    def learn(self, replies: int, rows: int, seconds: float) -> None:
        """Of a step in which only replies ran. `replies` is 0 after any other."""


# Kernels work on tiles of 4 or 8 rows.
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
# From each size to the next, the cost grows as this power of the rows: 0 while reading the weights
# takes all the time, and 1 once arithmetic does. These are first assumptions.
_POWERS = np.array([0.15, 0.25, 0.3, 0.55, 0.55, 0.7, 0.7, 0.8, 0.8, 0.9, 0.9])
_EXPERTS_POWER = 0.55  # The least, where each row reads experts of its own.
# Each may be off by itself, and all together, since rows that are dear at one size are at others.
_COVARIANCE = 0.25**2 * (np.eye(len(_POWERS)) + 1)
_HIGHEST_POWER = 2  # Of a size that begins a new tile.
# Of the logarithm of the ratio between two steps' times, on a busy machine.
_NOISE_VARIANCE = 0.15**2
_MOST_DEVIATIONS = 2
# A size that once seemed dear would never be tried again, so after this many steps a tenth of what
# was learned is forgotten.
_FORGETTING_STEPS, _FORGOTTEN = 128, 0.1

# For each number of rows, how much of each power is in the logarithm of its cost.
_SPANS = np.log(np.arange(2 * MOST_ROWS + 1)[:, None].clip(_SIZES[:-1], _SIZES[1:]) / _SIZES[:-1])


class MeasuredCosts(Costs):
    """The CPU's. A step's time drifts with the context's length and the machine's load, so only
    neighbouring steps are compared, and a Kalman filter fits the powers to their ratios."""

    sizes = _SIZES
    least_chance = 0.1
    # Beyond that, arithmetic is the limit, and a guess costs as much as the token that it saves.
    most_replies = 16
    is_repeatable = False

    def __init__(self, *, are_rows_cheap: bool = True) -> None:
        self._powers = self._assumed = _POWERS if are_rows_cheap else _POWERS.clip(_EXPERTS_POWER)
        self._covariance = _COVARIANCE
        self._last = 0, 0, 0.0
        self._steps = 0
        self._one_row_seconds = math.inf
        self._tabulate()

    def of_drafting(self, seconds: float) -> float:
        is_known = math.isfinite(seconds + self._one_row_seconds)
        return seconds / self._one_row_seconds if is_known else super().of_drafting(seconds)

    def learn(self, replies: int, rows: int, seconds: float) -> None:
        last_replies, last_rows, last_seconds = self._last
        is_usable = 0 < replies <= self.most_replies and rows <= MOST_ROWS and seconds > 0
        self._last = replies if is_usable else 0, rows, seconds
        if not is_usable:
            return
        if replies == last_replies and rows != last_rows:
            self._fit(_SPANS[rows] - _SPANS[last_rows], math.log(seconds / last_seconds))
        self._one_row_seconds = seconds / self.by_rows[rows]
        self._steps += 1
        if self._steps % _FORGETTING_STEPS == 0:
            self._powers = self._powers + _FORGOTTEN * (self._assumed - self._powers)
            self._covariance = self._covariance + _FORGOTTEN * (_COVARIANCE - self._covariance)
            self._tabulate()

    def _fit(self, spans: np.ndarray, log_ratio: float) -> None:
        shares = self._covariance @ spans
        variance = shares @ spans + _NOISE_VARIANCE
        limit = _MOST_DEVIATIONS * math.sqrt(variance)
        error = min(max(log_ratio - self._powers @ spans, -limit), limit)
        self._powers = (self._powers + shares * (error / variance)).clip(0, _HIGHEST_POWER)
        self._covariance = self._covariance - np.outer(shares, shares / variance)
        self._tabulate()

    def _tabulate(self) -> None:
        self.by_rows = np.exp(_SPANS @ self._powers).tolist()
