"""An engine sequence, and the tokens that it stands for."""

import itertools
import mmap
import operator
import sys
from collections.abc import Sequence as Tokens
from dataclasses import dataclass

import numpy as np

from surefoot.errors import CacheFullError, OutOfMemoryError
from surefoot.native.context import AdapterSet, Context, KeptLogits, Output
from surefoot.native.handles import Floats
from surefoot.scheduler.picture_rows import Spans, shown, spans_over, whole_after, whole_before
from surefoot.util.interrupts import reraise_interrupt, suppress

# Python names it only from 3.13.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)

# Fewer tokens are evaluated again as quickly as a call is cut in two for their sake.
_WORTH_A_CHECKPOINT = 16
# Covers what templates put after the last message, such as an empty block of reasoning.
CHANGING_ENDING = 12

_UNMARKED = -1


def common_prefix(a: Tokens[object], b: Tokens[object]) -> int:
    differences = itertools.compress(itertools.count(), map(operator.ne, a, b))
    return next(differences, min(len(a), len(b)))


@dataclass(frozen=True)
class SavedSequence:
    tokens: list[int]
    logits: Floats  # Of the last tokens: all, one or none.
    cache: bytes | memoryview  # In the engine's format.
    valid: int  # No more than this many of the cache's positions belong to `tokens`.
    adapters: AdapterSet = ()
    spans: Spans = ()


class Sequence:
    """The engine holds the first `cached` of `tokens`; the rest are evaluated again on demand.

    Beyond those it may hold guesses, which `confirm` takes up one by one and `truncate` drops.
    With recurrent layers or sliding windows, it can go far back only to a checkpoint. A wrong
    guess takes recurrent layers back to before all the guesses of its call.
    """

    def __init__(self, context: Context, id: int, *, keeps_all_logits: bool = False) -> None:
        self._context = context
        self.id = id
        self.tokens: list[int] = []
        self.spans: Spans = ()  # Of its last request, to evaluate again. Some may lie ahead of it.
        self.cached = 0
        self.adapters: AdapterSet = ()  # All that it has cached was evaluated with these.
        self.keeps_all_logits = keeps_all_logits
        self._last_logits: Floats | KeptLogits | None = None
        self._all_logits: Floats = np.zeros((0, context.vocab_size), np.float32)
        self.guesses: list[tuple[int, Floats | KeptLogits]] = []
        self._marked = _UNMARKED  # Its length before the last guesses.
        self._stops: set[int] = set()  # The lengths at which it takes a checkpoint.

    @property
    def gives_candidates(self) -> bool:
        return self._context.candidate_count > 0

    @property
    def awaits_logits(self) -> bool:
        """Whether its last token's were left on the GPU, which may have lost them since."""
        return isinstance(self._last_logits, KeptLogits)

    @property
    def capacity(self) -> int:
        return self._context.context_length

    def shown_tokens(self) -> list[int]:
        return shown(self.tokens, self.spans)

    def whole_pictures(self) -> tuple[int, Spans]:
        """Its length, less a picture that its request did not finish, and the spans within that."""
        spans = self.spans
        length = whole_before(spans, len(self.tokens))
        return length, spans_over(spans, 0, length)

    def fork(self, *, take_logits: bool = False) -> "Sequence":
        """With `take_logits`, the copy takes this one's place, and keeps the logits from now on.
        Any other copy is for a job, which brings its own pictures."""
        copy = Sequence(self._context, self._context.fork_sequence(self.id))
        copy.tokens = self.tokens.copy()
        copy.cached, copy._marked, copy.adapters = self.cached, self._marked, self.adapters
        if take_logits:
            copy._last_logits, copy.spans = self._last_logits, self.spans
            copy._all_logits, self._all_logits = self._all_logits, copy._all_logits
            copy.keeps_all_logits, self.keeps_all_logits = self.keeps_all_logits, False
        return copy

    def free(self) -> None:
        self._context.free_sequence(self.id)

    def truncate(self, length: int) -> None:
        if length < len(self.tokens):
            del self.tokens[length:]
            self._last_logits, self._marked = None, _UNMARKED
        self.guesses = []
        self.cached = self._context.truncate_sequence(self.id, min(length, self.cached))

    def reach(self, length: int) -> int:
        """How many tokens would stay cached after `truncate`."""
        length = min(length, self.cached)
        return self._context.sequence_reach(self.id, length) if self._uses_checkpoints else length

    def prefix_to_beat(self, shared: int) -> int:
        """How much of a prompt a saved state must share to be worth a look, if this one shares
        `shared`. The state could not go back to just any token either, so a near miss counts."""
        shared, reach = min(shared, self.cached), self.reach(shared)
        return shared if shared - reach < _WORTH_A_CHECKPOINT else reach

    def plan_checkpoints(self, prompt_length: int, *, is_appending: bool) -> None:
        """For a new prompt, once it has been truncated to what it shares with that."""
        self._stops = set()
        cached = len(self.tokens) if self._owes_right_guesses else self.cached
        # One prompt has left another here, as after a system message, so more will.
        if len(self.tokens) >= cached + _WORTH_A_CHECKPOINT:
            self.want_checkpoint(len(self.tokens))
        # Another question may follow the same pictures.
        if self.spans and self.spans[-1].end >= cached + _WORTH_A_CHECKPOINT:
            self.want_checkpoint(self.spans[-1].end)
        # The next turn of a chat keeps this prompt, but often not its ending or its reply.
        end = prompt_length - (CHANGING_ENDING if self._context.is_recurrent else 0)
        if end >= cached + _WORTH_A_CHECKPOINT:
            self.want_checkpoint(end)
        elif cached > self.cached and not is_appending:
            self.want_checkpoint(cached)
        elif self._uses_checkpoints and not is_appending:
            self._context.checkpoint_sequence(self.id)

    def want_checkpoint(self, length: int) -> None:
        """Or one a little earlier, which serves as well. No prompt differs within a picture."""
        length = whole_after(self.spans, length)
        nearby = {stop for stop in self._stops if abs(stop - length) < _WORTH_A_CHECKPOINT}
        if self._uses_checkpoints and length > self.cached:
            self._stops = self._stops - nearby | {min([length, *nearby])}

    def until_checkpoint(self) -> int:
        """The most tokens that the next call may evaluate."""
        stops = [stop for stop in self._stops if stop > self.cached]
        return min(stops, default=self.capacity) - self.cached

    def evict(self) -> None:
        """Frees the cache, but remembers the tokens."""
        self.guesses = []
        self.cached = self._context.truncate_sequence(self.id, 0)

    def switch_to(self, adapters: AdapterSet) -> None:
        """Its tokens stay, to be evaluated again if those are other adapters."""
        if adapters != self.adapters:
            self.evict()
            self.adapters, self._last_logits, self._marked = adapters, None, _UNMARKED

    def record(self, tokens: list[int], logits: Floats | KeptLogits) -> None:
        """After the engine has evaluated `tokens`. `logits` are those of the last few."""
        end = self.cached + len(tokens)
        if isinstance(logits, KeptLogits):
            self._last_logits = logits
        elif self.keeps_all_logits:
            self._reserve_logits(end)
            self._all_logits[self.cached : end] = logits
        else:
            self._last_logits = logits[-1] if len(logits) else None
        self.tokens[self.cached :] = tokens
        self.cached = end
        if end in self._stops:
            self._context.checkpoint_sequence(self.id)

    def mark(self) -> None:
        """Before a call with guesses."""
        if self._uses_checkpoints:
            self._context.mark_sequence(self.id)
            self._marked = self.cached

    def predict(self, tokens: list[int], count: int) -> list[int]:
        """The model's own guesses at what follows `tokens`, which follow those that are cached."""
        self._context.use_adapters(self.adapters)
        return [guess.token for guess in self._context.predict(self.id, tokens, count)]

    def confirm(self, tokens: list[int]) -> Floats | KeptLogits | None:
        """If `tokens` are just the next guess, records it and gives its logits."""
        guess, logits = self.guesses[0]
        if tokens != [guess]:
            self.drop_guesses()
            return None
        self.record(tokens, logits if isinstance(logits, KeptLogits) else logits[None])
        del self.guesses[0]
        if not self.guesses and self._marked != _UNMARKED:
            self.truncate(len(self.tokens))  # Which frees what the mark holds.
        return logits

    def drop_guesses(self) -> None:
        if self.guesses:
            self.truncate(len(self.tokens))

    def fetch_logits(self) -> None:
        """Those that it awaits, if the GPU still has them."""
        if isinstance(kept := self._last_logits, KeptLogits):
            logits = self._context.fetch_logits(kept)
            self._last_logits = kept if logits is None else logits

    def adopt_logits(self, other: "Sequence") -> None:
        """Those that it awaits, if the other has evaluated the same tokens."""
        if self.awaits_logits and (self.tokens, self.adapters) == (other.tokens, other.adapters):
            self._last_logits = other.known_logits()[-1]

    def known_logits(self) -> Floats:
        """Those of the last tokens, as far back as they are kept."""
        if self.keeps_all_logits or not isinstance(last := self._last_logits, np.ndarray):
            return self._all_logits[: len(self.tokens)]
        return last[None]

    def save(self) -> SavedSequence:
        self.truncate(len(self.tokens))
        self.fetch_logits()
        if self._owes_right_guesses:
            self._replay_right_guesses()
        cache = self._context.export_sequence(self.id)
        (length, spans), logits = self.whole_pictures(), self.known_logits()
        logits = logits[: max(len(logits) - len(self.tokens) + length, 0)].copy()
        valid = min(self.cached, length)
        return SavedSequence(self.tokens[:length], logits, cache, valid, self.adapters, spans)

    def can_restore(self, saved: SavedSequence) -> bool:
        has_logits = not self.keeps_all_logits or len(saved.logits) == len(saved.tokens)
        return has_logits and len(saved.tokens) <= self.capacity

    def restore(self, saved: SavedSequence, *, to_reuse: tuple[int, int] | None = None) -> None:
        """A failure leaves the tokens and the logits as they were.

        `to_reuse` is how many tokens of this one and of the saved one are wanted. The saved one
        then takes its place only if it can go back to more of them.
        """
        tokens, all_logits, last_logits = saved.tokens.copy(), self._all_logits, None
        if self.keeps_all_logits:
            all_logits = _lazy_zeros(*saved.logits.shape)
            all_logits[:] = saved.logits
        elif len(saved.logits):
            last_logits = saved.logits[-1].copy()
        old, new = self.id, self._import(saved.cache)
        cached = self._context.truncate_sequence(new, saved.valid)
        if to_reuse and self._context.sequence_reach(new, to_reuse[1]) <= self.reach(to_reuse[0]):
            self._context.free_sequence(new)
            return
        # No call comes between these, so no interrupt can.
        self.id, self.tokens, self.cached, self.guesses = new, tokens, cached, []
        self._all_logits, self._last_logits, self._marked = all_logits, last_logits, _UNMARKED
        self.adapters, self.spans = saved.adapters, saved.spans
        self._context.free_sequence(old)

    def scores(self) -> Floats:
        """A row for each token. Unless all are kept, rows before the last are zeros."""
        if self.keeps_all_logits:
            return self._all_logits[: len(self.tokens)]
        scores = _lazy_zeros(len(self.tokens), self._context.vocab_size)
        if isinstance(last := self._last_logits, np.ndarray):
            scores[-1:] = last
        return scores

    @property
    def _uses_checkpoints(self) -> bool:
        return self._context.is_recurrent or self._context.frees_windows

    @property
    def _owes_right_guesses(self) -> bool:
        """Whether its last tokens would be cached, had a wrong guess not come with them."""
        return self.cached == self._marked < len(self.tokens)

    def _replay_right_guesses(self) -> None:
        """So that a saved state is the same as without guesses."""
        places = range(self.cached, len(self.tokens))
        self._context.use_adapters(self.adapters)
        try:
            with suppress(CacheFullError):
                self._context.decode([(self.id, self.tokens[at], at, Output.NONE) for at in places])
        finally:  # An interrupt comes once the call has ended.
            self.cached = self._context.sequence_length(self.id)

    def _import(self, cache: bytes | memoryview) -> int:
        """Where there is no room, the new sequence is empty, and is evaluated when needed."""
        try:
            return self._context.import_sequence(bytes(cache))
        except CacheFullError:
            reraise_interrupt()
            if not self.cached:
                return self._context.create_sequence()
        self.evict()
        return self._import(cache)

    def _reserve_logits(self, rows: int) -> None:
        if rows > len(self._all_logits):
            capacity = min(2 * rows, self.capacity)
            grown = _lazy_zeros(capacity, self._context.vocab_size)
            grown[: self.cached] = self._all_logits[: self.cached]
            self._all_logits = grown


def _lazy_zeros(rows: int, columns: int) -> Floats:
    """Only the rows that are written take memory. `np.zeros` is refused unless all would fit."""
    size = max(4 * rows * columns, 1)
    try:
        if sys.platform == "win32":
            memory = mmap.mmap(-1, size)
        else:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    except OSError as error:
        reraise_interrupt()
        raise OutOfMemoryError(f"There is no room for the logits of {rows} tokens") from error
    return np.ndarray((rows, columns), np.float32, memory)
