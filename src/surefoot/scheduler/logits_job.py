"""A job that hands over the logits of each of its tokens, and keeps none."""

from collections.abc import Callable

from surefoot.native.handles import Floats
from surefoot.scheduler.job import Job
from surefoot.scheduler.request import Request


class LogitsJob(Job):
    is_private = True

    def __init__(
        self, request: Request, first: int, deliver: Callable[[int, Floats], None]
    ) -> None:
        """`deliver` gets runs of rows, each with its place counted from the row `first`. After an
        interrupt or an eviction it may get some again."""
        super().__init__(request)
        self._first, self._deliver = first, deliver

    @property
    def wants_every_output(self) -> bool:
        return True

    @property
    def reusable(self) -> int:
        return self._first

    def take(self, tokens: list[int], outputs: Floats, guess_count: int) -> None:
        place = self.sequence.cached - self._first
        if len(wanted := outputs[max(-place, 0) :]):
            self._deliver(max(place, 0), wanted)
        super().take(tokens, outputs[:0], guess_count)
