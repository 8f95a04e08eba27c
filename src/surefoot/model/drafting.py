"""What guesses tokens ahead for a model: a smaller model, or a function."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from surefoot.errors import ArgumentWarning, InvalidArgumentError
from surefoot.model.loading import LoadedModel
from surefoot.scheduler.request import TokenArray
from surefoot.scheduler.speculation import Drafter
from surefoot.util.warn import warn

Draft = LoadedModel | Callable[[TokenArray], Iterable[int]]


def drafter(draft: Draft, model: LoadedModel) -> Drafter:
    if not isinstance(draft, LoadedModel):  # llama-cpp-python's kind decides how far to guess.
        return lambda tokens, _: draft(np.array(tokens, np.intc))
    guess, size = draft.runner.draft, model.tokenizer.size
    return lambda tokens, count: itertools.takewhile(size.__gt__, guess(tokens, count))


def check_draft(draft: Draft, model: LoadedModel) -> None:
    """One family's models may differ in their control tokens and their padding."""
    if isinstance(draft, LoadedModel):
        for token in range(min(draft.tokenizer.size, model.tokenizer.size)):
            pieces = draft.tokenizer.piece(token), model.tokenizer.piece(token)
            if all(pieces) and pieces[0] != pieces[1]:
                raise InvalidArgumentError(
                    f"draft_model has another vocabulary: its token {token} is {pieces[0]!r}, not "
                    f"{pieces[1]!r}. Choose a smaller model of the same family"
                )
    if not model.vocab_only and model.context.is_recurrent:
        warn(
            "draft_model is ignored, since this model's recurrent layers cannot take a wrong guess "
            "back",
            ArgumentWarning,
        )
