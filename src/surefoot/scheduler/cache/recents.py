"""The caches of a few finished conversations, so that users who take turns each keep theirs."""

from typing import NamedTuple

from surefoot.scheduler.cache.sequence import CHANGING_ENDING, Sequence, common_prefix

# Fewer tokens are not worth another conversation's place.
_WORTH_KEEPING = 32


class _Turn(NamedTuple):
    sequence: Sequence
    prompt_length: int


class Recents:
    """Jobs only ever fork them, and a fork shares its source's pages."""

    def __init__(self, most_tokens: int) -> None:
        self.most_conversations = 0
        self._most_tokens = most_tokens
        self._turns: list[_Turn] = []  # Oldest first.

    @property
    def sequences(self) -> list[Sequence]:
        return [turn.sequence for turn in self._turns]

    def keep(self, sequence: Sequence, prompt_length: int) -> None:
        """Keeps a fork, which unlike the sequence holds on to no logits."""
        if not self.most_conversations or sequence.cached < _WORTH_KEEPING:
            return
        turn = _Turn(sequence.fork(), min(prompt_length, sequence.cached))
        if earlier := self._turn_before(turn):
            self._drop(earlier)
        self._turns.append(turn)
        if len(self._turns) > self.most_conversations:
            self.evict()
        self.leave_room(0)

    def leave_room(self, token_count: int) -> None:
        while self._turns and self._token_count + token_count > self._most_tokens:
            self.evict()

    def evict(self) -> bool:
        """The oldest. False if there is none."""
        if not self._turns:
            return False
        self._drop(self._turns[0])
        return True

    def clear(self) -> None:
        while self.evict():
            pass

    @property
    def _token_count(self) -> int:
        return sum(turn.sequence.cached for turn in self._turns)

    def _turn_before(self, new: _Turn) -> _Turn | None:
        """The one whose prompt the new turn repeats or carries on, whatever became of its reply."""
        shared = {
            old: common_prefix(old.sequence.tokens, new.sequence.tokens)
            for old in self._turns
            if old.sequence.adapters == new.sequence.adapters
        }
        if (old := max(shared, key=shared.__getitem__, default=None)) is None:
            return None
        # Two users' short questions after one system message also differ only in their endings.
        has_grown = new.prompt_length > old.prompt_length + CHANGING_ENDING
        return old if shared[old] >= old.prompt_length - has_grown * CHANGING_ENDING else None

    def _drop(self, turn: _Turn) -> None:
        self._turns.remove(turn)
        turn.sequence.free()
