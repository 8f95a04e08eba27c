"""Chooses how many of each reply's guesses a step checks."""

from itertools import pairwise
from typing import NamedTuple

from surefoot.scheduler.speculation.costs import Costs

# For the guesses' own work outside the engine, and for what is misjudged.
_MARGIN = 1.04


class Bid(NamedTuple):
    chances: list[float]  # For each guess, that it and all before it are right.
    drafting: float = 0  # The cost of making each.
    # After a wrong guess, a recurrent model evaluates this many rows again, and the right guesses.
    replayed: int = 0


def choose_depths(bids: list[Bid], rows: int, costs: Costs) -> list[int]:
    """For a step that has `rows` without guesses, and a bid from each of its replies.

    It minimizes the sum of their expected times for a token. Most tokens for the time would be the
    wrong aim: a reply that quotes would then slow down all those that do not.
    """
    count, by_rows = len(bids), costs.by_rows
    best_depths, best_time = [0] * count, count * by_rows[rows]
    depths, gains = [0] * count, [1.0] * count
    steps_per_token, drafting = float(count), 0.0
    # A reply's own guesses stay in order, since their chances only fall.
    guesses = sorted((-chance, at) for at, bid in enumerate(bids) for chance in bid.chances)
    for total, (loss, at) in enumerate(guesses[: costs.sizes[-1] - rows], rows + 1):
        steps_per_token += 1 / (gains[at] - loss) - 1 / gains[at]
        gains[at] -= loss
        depths[at] += 1
        drafting += bids[at].drafting
        if total in costs.sizes:
            replaying = sum(
                _replaying(*each, by_rows[count:]) for each in zip(bids, depths, strict=True)
            )
            time = (by_rows[total] + drafting + replaying) * steps_per_token * _MARGIN
            if time < best_time:
                best_depths, best_time = depths.copy(), time
    return best_depths


def _replaying(bid: Bid, depth: int, by_added_rows: list[float]) -> float:
    """The expected cost to the next step."""
    if not bid.replayed:
        return 0
    chances = [1.0, *bid.chances[:depth]]
    return sum(
        (reached - passed) * (by_added_rows[bid.replayed + right] - by_added_rows[0])
        for right, (reached, passed) in enumerate(pairwise(chances))
    )
