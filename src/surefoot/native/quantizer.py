"""Encoding a tensor's rows in a weight format, on all cores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surefoot.native import abi
from surefoot.native.handles import Floats, Handle, float_buffer
from surefoot.native.library import engine


@dataclass(frozen=True)
class Importance:
    """Which of a tensor's errors matter; see `sf_quantizer_params`."""

    squares: Floats  # [matrix][column]
    products: Floats | None = None  # [column][span]
    damping: float = 1.0


class Quantizer:
    """Formats go by GGUF's numbers for tensor types, and `shape` ends with the columns."""

    def __init__(
        self,
        format: int,
        shape: tuple[int, ...],
        importance: Importance | None = None,
        threads: int = 0,
    ) -> None:
        *outer, rows, columns = shape
        params = abi.QuantizerParams(format, threads, columns, rows, math.prod(outer))
        if importance is not None:
            params.squares = float_buffer(importance.squares.reshape(params.matrices, columns))
            if importance.products is not None:
                params.span, params.damping = importance.products.shape[1], importance.damping
                params.products = float_buffer(importance.products.reshape(columns, params.span))
        self._handle = Handle(engine().sf_quantizer_free)
        engine().sf_quantizer_create(params, self._handle.pointer)

    def close(self) -> None:
        self._handle.close()

    def encode(
        self, first_row: int, source: int, rows: NDArray[Any], size: int
    ) -> NDArray[np.uint8]:
        """`rows` are in the format `source`, and will take `size` bytes."""
        rows, out = np.ascontiguousarray(rows), np.empty(size, np.uint8)
        given = rows.ctypes.data, rows.nbytes
        engine().sf_quantize(self._handle.pointer, first_row, source, *given, out.ctypes.data, size)
        return out
