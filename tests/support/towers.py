"""Runs towers, and rows of embeddings, below the scheduler."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.decoding import random_tokens, rows_for
from surefoot.native.context import Context, ImageRows
from surefoot.native.model_file import ModelFile
from surefoot.native.tower import Tower


def open_tower(model: Path, mmproj: Path, context: Context | None = None) -> Tower:
    """Loaded beside the context, if there is one."""
    with closing(ModelFile(model)) as text, closing(ModelFile(mmproj)) as file:
        tower = Tower(file, text)
    if context is not None:
        tower.load(context)
    return tower


def noise_for(tower: Tower, rows: int = 3, columns: int = 5, seed: int = 0) -> np.ndarray:
    """Of that many cells, unless the tower takes only one size."""
    shape = (tower.side or rows * tower.cell, tower.side or columns * tower.cell, 3)
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encoded(tower: Tower, pixels: np.ndarray) -> np.ndarray:
    tower.begin(pixels)
    while (embeddings := tower.advance()) is None:
        pass
    return embeddings


class Grid(NamedTuple):
    position: int
    rows: int
    columns: int

    @property
    def end(self) -> int:
        return self.position + self.rows * self.columns


class Illustrated:
    """Random tokens, with random embeddings in the place of some."""

    def __init__(self, length: int, row_floats: int, *grids: Grid, seed: int = 0) -> None:
        self.tokens, self.grids = random_tokens(length, seed), grids
        self.values = np.random.default_rng(seed).normal(size=(length, row_floats))

    def batch(self, sequence: int, start: int, end: int) -> tuple[list, list[ImageRows]]:
        images = [
            ImageRows(sequence, *grid, self.values[first:last], first - grid.position)
            for grid in self.grids
            if (first := max(start, grid.position)) < (last := min(end, grid.end))
        ]
        return rows_for(sequence, self.tokens[start:end], start), images

    def extend(self, context: Context, sequence: int, *ends: int) -> np.ndarray:
        """From where the sequence is, with a call up to each of `ends`, or one for the rest."""
        calls = [
            context.decode(*self.batch(sequence, context.sequence_length(sequence), end))
            for end in ends or [len(self.tokens)]
        ]
        return np.concatenate([outputs.logits for outputs in calls])

    def logits(self, context: Context, *ends: int) -> np.ndarray:
        sequence = context.create_sequence()
        try:
            return self.extend(context, sequence, *ends)
        finally:
            context.free_sequence(sequence)
