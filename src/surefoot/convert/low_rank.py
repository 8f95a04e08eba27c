"""LoRA's and DoRA's arithmetic, as views of a tensor."""

from dataclasses import replace
from functools import cache

import numpy as np

from surefoot.convert.encoding import row_slices
from surefoot.convert.tensors import ALL_COLUMNS, Floats, Rows, Tensor


def plus_product(base: Tensor, left: Tensor, right: Tensor, scale: float) -> Tensor:
    def read(start: int, stop: int, columns: slice) -> Rows:
        rows = left.read(start, stop, ALL_COLUMNS) * np.float32(scale)
        result: Rows = rows @ right.read(0, right.shape[0], columns)
        result += base.read(start, stop, columns)
        return result

    return replace(base, read=read)


def plus_vector(base: Tensor, vector: Tensor, scale: float) -> Tensor:
    def read(start: int, stop: int, columns: slice) -> Rows:
        change = np.float32(scale) * vector.read(start, stop, columns)
        return np.asarray(base.read(start, stop, columns) + change)

    return replace(base, read=read)


def with_magnitudes(matrix: Tensor, magnitudes: Tensor, *, of_columns: bool) -> Tensor:
    """Gives each row, or each column, the length that is stored for it."""

    @cache
    def factors() -> Floats:
        squares = np.zeros(magnitudes.shape, np.float64)
        for start, stop in row_slices(matrix):
            rows = np.square(matrix.read(start, stop, ALL_COLUMNS))
            place = slice(None) if of_columns else slice(start, stop)
            squares[place] += rows.sum(axis=0 if of_columns else 1, dtype=np.float64)
        wanted = magnitudes.read(0, len(squares), ALL_COLUMNS)[:, 0]
        return np.asarray(wanted / np.sqrt(squares), np.float32)

    def read(start: int, stop: int, columns: slice) -> Rows:
        factor = factors()[columns] if of_columns else factors()[start:stop, None]
        return np.asarray(matrix.read(start, stop, columns) * factor)

    return replace(matrix, read=read)
