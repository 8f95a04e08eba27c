"""Guesses at a reply's next tokens, which one call then checks together.

A guess never changes a reply. Each token is still sampled from its own logits, by a draw that
depends only on the seed and its place; a right guess only means that the next logits are ready.
"""

from collections.abc import Callable, Iterable

from surefoot.errors import InvalidArgumentError
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt

# Given the tokens so far, and how many guesses are wanted.
Drafter = Callable[[list[int], int], Iterable[int]]

# The kernels work on 4 tokens at a time, so the known token and 3 guesses cost little more than 1.
_FEWEST_GUESSES = 3
_MOST_GUESSES = 31


class Speculation:
    """Guesses further ahead while the guesses are right, since wrong ones are wasted work."""

    def __init__(self, drafter: Drafter, tokenizer: Tokenizer) -> None:
        self._drafter = drafter
        self._tokenizer = tokenizer
        self._right = 0

    def guess(self, tokens: list[int], room: int) -> list[int]:
        count = min(max(2 * self._right + 1, _FEWEST_GUESSES), _MOST_GUESSES, room)
        self._right = 0
        if count <= 0:
            return []
        guesses = self._drafter(tokens, count)
        try:
            return self._tokenizer.checked(guesses)[:count]
        except InvalidArgumentError as error:
            reraise_interrupt()
            raise InvalidArgumentError(f"draft_model gave a bad result. {error}") from None

    def note_right_guess(self) -> None:
        self._right += 1
