"""What guesses tokens ahead for a model: a smaller model, or a function."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from surefoot.errors import InvalidArgumentError
from surefoot.model.loading import LoadedModel
from surefoot.model.options.load import LoadOptions
from surefoot.scheduler.request import TokenArray
from surefoot.scheduler.speculation.drafts import Drafter

DraftFunction = Callable[[TokenArray], Iterable[int]]
Draft = LoadedModel | DraftFunction


def drafter(draft: Draft, model: LoadedModel) -> Drafter:
    if not isinstance(draft, LoadedModel):  # llama-cpp-python's kind decides how far to guess.
        return Drafter(lambda tokens, _: draft(np.array(tokens, np.intc)))
    guess, size = draft.runner.draft, model.tokenizer.size
    return Drafter(
        lambda tokens, count: itertools.takewhile(size.__gt__, guess(tokens, count)), is_model=True
    )


def load_draft(path: Path, options: LoadOptions, *, recovers: bool) -> LoadedModel:
    """On the same devices as the model with these options."""
    shared = LoadOptions(
        device=options.device,
        main_gpu=options.main_gpu,
        n_gpu_layers=0 if options.n_gpu_layers == 0 else None,
        n_threads=options.n_threads,
        use_mmap=options.use_mmap,
        speculate=False,
        vision=False,
    )
    return LoadedModel(path, shared, recovers=recovers)


def check_draft(draft: Draft, model: LoadedModel) -> None:
    """One family's models may differ in their control tokens and their padding."""
    if isinstance(draft, LoadedModel):
        if not (draft.context.has_logits and draft.context.is_causal):
            raise InvalidArgumentError(
                "draft_model cannot generate text: choose a smaller model of the same family"
            )
        for token in range(min(draft.tokenizer.size, model.tokenizer.size)):
            pieces = draft.tokenizer.piece(token), model.tokenizer.piece(token)
            if all(pieces) and pieces[0] != pieces[1]:
                raise InvalidArgumentError(
                    f"draft_model has another vocabulary: its token {token} is {pieces[0]!r}, not "
                    f"{pieces[1]!r}. Choose a smaller model of the same family"
                )
