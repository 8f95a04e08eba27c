"""Runs two models over the same passages, with only one of them loaded at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np

from surefoot.errors import InvalidArgumentError
from surefoot.model.calls import Call
from surefoot.model.model import Model
from surefoot.model.quality.divergence import MEASURES, Divergence, Measures, measured
from surefoot.model.quality.passages import Passage
from surefoot.native.handles import Floats
from surefoot.native.system import system_info
from surefoot.scheduler.logits_job import LogitsJob
from surefoot.scheduler.request import Request, check_length
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.progress import Advance, unwatched

# Loads a model anew. It is closed for the caller.
Loader = Callable[[], Model]

_MOST_HELD_BYTES = 2 << 30
_HELD_SHARE = 8  # Logits take at most this fraction of the free memory.


def shared_vocabulary_size(reference: Tokenizer, other: Tokenizer) -> int:
    """Files of one family differ in their padding, and in the names of control tokens."""
    size = min(reference.size, other.size)
    for token in range(max(reference.size, other.size)):
        texts = [each.piece(token) for each in (reference, other) if token < each.size]
        if all(texts) and (token >= size or texts[0] != texts[1]):
            shown = " and ".join(repr(text.decode(errors="replace")) for text in texts)
            cause = f"token {token} is {shown}"
            if reference.size != other.size:
                cause = f"they have {reference.size} and {other.size} tokens"
            raise InvalidArgumentError(
                f"The models have different vocabularies ({cause}), so their predictions cannot "
                "be compared: name two files of one model, or of one family"
            )
    return size


def compare(
    reference: Loader,
    other: Loader,
    passages: Sequence[Passage],
    vocabulary_size: int,
    *,
    held_bytes: int | None = None,
    advance: Advance = unwatched,
) -> Divergence:
    """The models take turns. Each is measured against the logits that the other has left, and then
    leaves those of the next passages, up to `held_bytes`. So `advance` is told of each token twice.
    """
    if held_bytes is None:
        held_bytes = min(system_info().available_memory // _HELD_SHARE, _MOST_HELD_BYTES)
    rounds = _rounds(passages, held_bytes // (vocabulary_size * np.float32().itemsize))
    results: list[Measures] = []
    held: list[tuple[Passage, Floats]] = []
    for is_reference in itertools.cycle((True, False)):
        with closing((reference if is_reference else other)()) as model:
            while held:
                results.append(_measure(model, *held.pop(0), is_reference=is_reference))
                advance(len(results[-1]))
            for passage in next(rounds, ()):
                held.append((passage, _logits(model, passage, vocabulary_size)))
                advance(len(passage.scored))
        if not held:
            break
    return Divergence.of(results)


def _rounds(passages: Sequence[Passage], most_rows: int) -> Iterator[list[Passage]]:
    taken: list[Passage] = []
    rows = 0
    for passage in passages:
        if taken and rows + len(passage.scored) > most_rows:
            yield taken
            taken, rows = [], 0
        taken.append(passage)
        rows += len(passage.scored)
    yield taken


def _logits(model: Model, passage: Passage, size: int) -> Floats:
    logits = np.empty((len(passage.scored), size), np.float32)

    def keep(place: int, rows: Floats) -> None:
        logits[place : place + len(rows)] = rows[:, :size]

    _evaluate(model, passage, keep)
    return logits


def _measure(model: Model, passage: Passage, held: Floats, *, is_reference: bool) -> Measures:
    measures = np.empty(len(held), MEASURES)

    def take(place: int, rows: Floats) -> None:
        run = slice(place, place + len(rows))
        pair = rows[:, : held.shape[1]], held[run]
        measures[run] = measured(*(pair if is_reference else pair[::-1]), passage.scored[run])

    _evaluate(model, passage, take)
    return measures


def _evaluate(model: Model, passage: Passage, deliver: Callable[[int, Floats], None]) -> None:
    """`deliver` gets the rows that predict the scored tokens."""
    model.runner.require_generation()
    tokens = model.tokenizer.checked(passage.tokens)[:-1]
    check_length(len(tokens), model.context.context_length, advice="use shorter passages")
    request = Request(tokens, max_tokens=0, adapters=model.adapters.set_for(None))
    Call(model.scheduler, [LogitsJob(request, passage.start - 1, deliver)], list).run()
