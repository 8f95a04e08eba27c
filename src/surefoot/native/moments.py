"""The second moments of the inputs that a model's matrices get, summed as it runs."""

import math
from ctypes import addressof, c_float
from typing import Any, NamedTuple

import numpy as np

from surefoot.native import abi
from surefoot.native.handles import Floats, Handle
from surefoot.native.library import engine
from surefoot.native.model_file import ModelFile, TensorInfo


class InputSums(NamedTuple):
    """See `sf_input_moments`."""

    squares: Floats
    counts: Floats
    products: Floats | None = None


class Moments:
    """`Context.decode` adds to them."""

    def __init__(self, file: ModelFile, span: int) -> None:
        self.handle = Handle(engine().sf_moments_free)
        engine().sf_moments_create(file.handle.pointer, span, self.handle.pointer)

    def of(self, tensor: TensorInfo) -> InputSums | None:
        """The arrays are the engine's own, and keep it from freeing them."""
        engine().sf_moments_get(self.handle.pointer, tensor.index, sums := abi.InputMoments())
        if not sums.squares:
            return None
        columns, matrices = tensor.shape[0], math.prod(tensor.shape[2:])
        return InputSums(
            self._view(sums.squares, matrices, columns),
            self._view(sums.counts, matrices),
            self._view(sums.products, columns, sums.span),
        )

    def _view(self, pointer: Any, *shape: int) -> Floats:
        floats: Any = (c_float * math.prod(shape)).from_address(addressof(pointer.contents))
        floats.owner = self.handle
        return np.frombuffer(floats, np.float32).reshape(shape)
