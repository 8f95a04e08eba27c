"""Runs tokens through a native context, below the scheduler."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from surefoot.native.context import Context, ContextSettings, Output, Row
from surefoot.native.model_file import ModelFile

PAGE = 64  # Positions in a page of the KV cache.


def open_context(path: Path, **settings: object) -> Context:
    """It is freed with its last reference."""
    with closing(ModelFile(path)) as file:
        return Context(file, ContextSettings(**settings))


def random_tokens(count: int, seed: int = 0) -> list[int]:
    """Ids that every test vocabulary has."""
    return np.random.default_rng(seed).integers(3, 256, count).tolist()


def rows_for(
    sequence: int, tokens: Sequence[int], start: int = 0, output: Output = Output.LOGITS
) -> list[Row]:
    return [(sequence, token, start + i, output) for i, token in enumerate(tokens)]


def extend(
    context: Context, sequence: int, tokens: Sequence[int], chunk: int | None = None
) -> np.ndarray:
    """Appends tokens, `chunk` to a call, and gives the logits of each."""
    rows = rows_for(sequence, tokens, context.sequence_length(sequence))
    chunk = chunk or len(rows)
    calls = [context.decode(rows[at : at + chunk]) for at in range(0, len(rows), chunk)]
    return np.concatenate([outputs.logits for outputs in calls])


def logits_of(context: Context, tokens: Sequence[int], chunk: int | None = None) -> np.ndarray:
    """On a sequence of their own."""
    sequence = context.create_sequence()
    try:
        return extend(context, sequence, tokens, chunk)
    finally:
        context.free_sequence(sequence)


def assert_same_bits(actual: np.ndarray, expected: np.ndarray) -> None:
    assert actual.shape == expected.shape
    different = np.argwhere(actual.view(np.uint32) != expected.view(np.uint32))
    assert not len(different), f"{len(different)} values differ, first at {different[0]}"
