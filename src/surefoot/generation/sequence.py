"""An engine sequence, and the tokens that it stands for."""

from collections.abc import Sequence as Tokens

import numpy as np

from surefoot.native.context import Context
from surefoot.native.handles import Floats


def common_prefix(a: Tokens[int], b: Tokens[int]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((index for index, (x, y) in pairs if x != y), min(len(a), len(b)))


class Sequence:
    """The engine holds the first `cached` of `tokens`; the rest are evaluated again on demand."""

    def __init__(self, context: Context, id: int, *, keeps_all_logits: bool = False) -> None:
        self._context = context
        self.id = id
        self.tokens: list[int] = []
        self.cached = 0
        self.keeps_all_logits = keeps_all_logits
        self._last_logits: Floats | None = None
        self._all_logits: Floats = np.zeros((0, context.vocab_size), np.float32)

    def fork(self, *, take_logits: bool = False) -> "Sequence":
        """With `take_logits`, the copy keeps the logits from now on, in place of this one."""
        copy = Sequence(self._context, self._context.fork_sequence(self.id))
        copy.tokens = self.tokens.copy()
        copy.cached = self.cached
        if take_logits:
            copy._last_logits = self._last_logits
            copy._all_logits, self._all_logits = self._all_logits, copy._all_logits
            copy.keeps_all_logits, self.keeps_all_logits = self.keeps_all_logits, False
        return copy

    def free(self) -> None:
        self._context.free_sequence(self.id)

    def truncate(self, length: int) -> None:
        if length < len(self.tokens):
            del self.tokens[length:]
            self._last_logits = None
        self.cached = self._context.truncate_sequence(self.id, min(length, self.cached))

    def evict(self) -> None:
        """Frees the cache, but remembers the tokens."""
        self.cached = self._context.truncate_sequence(self.id, 0)

    def record(self, tokens: list[int], logits: Floats) -> None:
        """After the engine has evaluated `tokens`. `logits` are those of the last few."""
        end = self.cached + len(tokens)
        if self.keeps_all_logits:
            self._reserve_logits(end)
            self._all_logits[self.cached : end] = logits
        else:
            self._last_logits = logits[-1] if len(logits) else None
        self.tokens[self.cached :] = tokens
        self.cached = end

    def scores(self) -> Floats:
        """A row for each token. Unless all are kept, rows before the last are zeros."""
        if self.keeps_all_logits:
            return self._all_logits[: len(self.tokens)]
        # Zeros take no memory until they are written.
        scores = np.zeros((len(self.tokens), self._context.vocab_size), np.float32)
        if self._last_logits is not None:
            scores[-1] = self._last_logits
        return scores

    def _reserve_logits(self, rows: int) -> None:
        if rows > len(self._all_logits):
            capacity = min(2 * rows, self._context.context_length)
            grown = np.zeros((capacity, self._context.vocab_size), np.float32)
            grown[: self.cached] = self._all_logits[: self.cached]
            self._all_logits = grown
