"""Tensors that are read a few rows at a time, and views that rearrange them without reading.

Whatever its shape, a tensor is read as a matrix. Its last axis gives the columns, and a vector
is one column, so that a bias is rearranged just as its matrix is.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from surefoot.native.model_file import TensorInfo

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]
Rows = NDArray[Any]
Shape = tuple[int, ...]

ALL_COLUMNS = slice(None)


@dataclass(frozen=True)
class Tensor:
    source: str  # Its name in the checkpoint, for messages.
    shape: Shape
    read: Callable[[int, int, slice], Rows]  # Gives `matrix[start:stop, columns]`.
    packed: GGMLQuantizationType | None = None  # Rows are then bytes in that format, not floats.


def matrix_shape(shape: Shape) -> tuple[int, int]:
    return (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (math.prod(shape), 1)


def from_vector(name: str, values: Floats) -> Tensor:
    return Tensor(name, values.shape, lambda start, stop, _: values[start:stop, None])


def from_rows(name: str, rows: Floats) -> Tensor:
    return Tensor(name, rows.shape, lambda start, stop, columns: rows[start:stop, columns])


def from_stored(stored: TensorInfo, read_bytes: Callable[[int, int], Rows]) -> Tensor:
    """A GGUF file's tensor. `read_bytes` takes an offset in it, and a size."""
    shape = stored.shape[::-1]

    def read(start: int, stop: int, _: slice) -> Rows:
        first, end = (stored.bytes * row // matrix_shape(shape)[0] for row in (start, stop))
        return read_bytes(first, end - first)

    return Tensor(stored.name, shape, read, GGMLQuantizationType[stored.format])


def mapped(tensor: Tensor, change: Callable[[Rows], Rows], shape: Shape | None = None) -> Tensor:
    """`change` must treat each row on its own."""

    def read(start: int, stop: int, columns: slice) -> Rows:
        return change(tensor.read(start, stop, ALL_COLUMNS))[:, columns]

    return replace(tensor, shape=shape or tensor.shape, read=read)


def picked_rows(
    tensor: Tensor, source_row: Callable[[Indices], Indices], shape: Shape | None = None
) -> Tensor:
    def read(start: int, stop: int, columns: slice) -> Rows:
        wanted, order = np.unique(source_row(np.arange(start, stop)), return_inverse=True)
        # Reading over a gap of one row costs less than another read, and at most twice the memory.
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 2) + 1)
        parts = [tensor.read(int(run[0]), int(run[-1]) + 1, columns)[run - run[0]] for run in runs]
        rows = np.concatenate(parts)
        parts.clear()
        return rows[order]

    return replace(tensor, shape=shape or tensor.shape, read=read)


def picked_runs(tensor: Tensor, count: int, length: int) -> Tensor:
    """Up to `count` runs of rows from all through the tensor, which are read once, now."""
    height, width = matrix_shape(tensor.shape)
    starts = range(0, height, max(length, math.ceil(height / count)))
    spans = [(start, min(start + length, height)) for start in starts]
    runs = [
        tensor.read(start, stop, ALL_COLUMNS).reshape(stop - start, -1) for start, stop in spans
    ]
    rows = np.concatenate(runs)
    return replace(from_rows(tensor.source, rows), shape=(len(rows), width), packed=tensor.packed)


def some_rows(matrix: Tensor, first: int, count: int) -> Tensor:
    return picked_rows(matrix, lambda row: first + row, (count, matrix.shape[1]))


def rows_of_each(tensor: Tensor, items: int, first: int, count: int) -> Tensor:
    """Cuts the rows into equal items, and stacks `count` of each one's, from its row `first`."""
    height, width = matrix_shape(tensor.shape)
    return picked_rows(
        tensor,
        lambda row: row // count * (height // items) + first + row % count,
        (items, count, width),
    )


def rearranged(tensor: Tensor, change: Callable[[Rows], Rows], shape: Shape) -> Tensor:
    """`change` takes some items along the first axis, which stays, and rearranges each one."""
    (height, width), count = matrix_shape(shape), shape[0]
    old_rows, new_rows = matrix_shape(tensor.shape)[0] // count, height // count

    def read(start: int, stop: int, columns: slice) -> Rows:
        first, last = start // new_rows, math.ceil(stop / new_rows)
        items = tensor.read(first * old_rows, last * old_rows, ALL_COLUMNS)
        rows = change(items.reshape(last - first, *tensor.shape[1:])).reshape(-1, width)
        return rows[start - first * new_rows : stop - first * new_rows, columns]

    return replace(tensor, shape=shape, read=read)


def stacked(matrices: Sequence[Tensor]) -> Tensor:
    first = matrices[0]

    def read(start: int, stop: int, columns: slice) -> Rows:
        spans = _spans(start, stop, first.shape[0])
        return np.concatenate([matrices[index].read(*span, columns) for index, span in spans])

    return Tensor(f"{first.source} or one of its kind", (len(matrices), *first.shape), read)


def transposed(tensor: Tensor) -> Tensor:
    """Swaps the last two axes."""
    *outer, height, width = tensor.shape

    def read(start: int, stop: int, columns: slice) -> Rows:
        parts = [
            tensor.read(index * height, (index + 1) * height, slice(*span)).T[:, columns]
            for index, span in _spans(start, stop, width)
        ]
        return np.ascontiguousarray(np.concatenate(parts))

    return replace(tensor, shape=(*outer, width, height), read=read)


def swapped_order(index: Indices, outer: int, inner: int, run: int = 1) -> Indices:
    """Where each item comes from, when runs in `outer` groups of `inner` are dealt out in turn.

    The pattern repeats after `outer * inner * run` items.
    """
    period, rest = np.divmod(index, outer * inner * run)
    place, within = np.divmod(rest, run)
    member, group = np.divmod(place, outer)
    return np.asarray(((period * outer + group) * inner + member) * run + within)


def _spans(start: int, stop: int, length: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """Cuts a range at the multiples of `length`: each piece's index, and its range in there."""
    for index in range(start // length, (stop - 1) // length + 1):
        offset = index * length
        yield index, (max(start - offset, 0), min(stop - offset, length))
