"""A job that pools its input's hidden states into an embedding, or scores."""

from collections.abc import Callable

import numpy as np

from surefoot.native.context import Output
from surefoot.native.handles import Floats
from surefoot.scheduler.dense import Head
from surefoot.scheduler.heads import Pooling
from surefoot.scheduler.job import Job
from surefoot.scheduler.request import Request


class EmbeddingJob(Job):
    output = Output.HIDDEN
    is_private = True

    def __init__(
        self,
        tokens: list[int],
        pooling: Pooling,
        deliver: Callable[[Floats], None],
        *,
        is_indivisible: bool,
        head: Head | None = None,
    ) -> None:
        """`deliver` gets the result, which without pooling has a row for each token. After an
        interrupt it may get the same result again."""
        super().__init__(Request(tokens, max_tokens=0))
        self.is_indivisible = is_indivisible
        self._deliver = deliver
        self._head = head
        self._pooling = pooling
        # By position, so that a replay overwrites them, and the batching cannot change their sum.
        self._states: Floats | None = None

    @property
    def wants_every_output(self) -> bool:
        return self._pooling != Pooling.LAST

    def take(self, tokens: list[int], outputs: Floats, guess_count: int) -> None:
        start = self.sequence.cached
        if self.wants_every_output:
            if self._states is None:
                self._states = np.empty((self.request.length, outputs.shape[1]), np.float32)
            self._states[start : start + len(tokens)] = outputs
        self.sequence.record(tokens, outputs[:0])
        if self.backlog == 0:
            pooled = self._pool(outputs if self._states is None else self._states)
            self._deliver(self._head(pooled) if self._head else pooled)
            self.finish_reason, self._states = "stop", None

    def _pool(self, states: Floats) -> Floats:
        if self._pooling == Pooling.NONE:
            return states
        if self._pooling == Pooling.MEAN:
            return np.asarray(states.mean(0, np.float64), np.float32)
        return np.array(states[0 if self._pooling == Pooling.CLS else -1])
