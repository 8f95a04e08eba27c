"""From what a model's matrices were seen to take in, to which of their errors matter."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from surefoot.convert.layout import OutputTensor
from surefoot.errors import InvalidArgumentError, ModelWarning
from surefoot.native.moments import InputSums
from surefoot.native.quantizer import Importance
from surefoot.util.warn import warn

# An expert that was seldom chosen is taken to be like the others, as if by so many more tokens.
_PRIOR_TOKENS = 8
# Of the median: an input that was quiet in this text may not be in another.
_FLOOR = 0.05
# Correlations are believed only in part: another text has others, and some are mere chance.
_LEAST_DAMPING = 0.3
_CHANCE = 1.5


@dataclass(frozen=True)
class Calibration:
    origin: str  # For messages.
    sums: Mapping[str, InputSums]  # By the tensors' names.
    # For groups of tensors: what the model loses when those alone have their `typical_errors`.
    sensitivities: Mapping[tuple[str, ...], float] = field(default_factory=dict)

    def check(self, tensors: Sequence[OutputTensor]) -> None:
        known = [tensor for tensor in tensors if tensor.name in self.sums]
        fault = "" if known else "it names none of this one's tensors"
        for tensor in known:
            shape, size = tensor.values.shape, self.sums[tensor.name].squares.size
            if size != (wanted := math.prod(shape[:-2]) * shape[-1]):
                fault = f"it has {size} inputs for {tensor.name}, which takes {wanted}"
        if fault:
            raise InvalidArgumentError(
                f"{self.origin} was measured on another model: {fault}; use one of this model's, "
                "or calibrate on a text"
            )
        if foreign := self.sums.keys() - {tensor.name for tensor in tensors}:
            warn(
                f"{self.origin} may have been measured on another model: it names tensors that "
                f"this one lacks, such as {min(foreign)}",
                ModelWarning,
            )

    def importance(self, tensor: OutputTensor) -> Importance | None:
        sums = self.sums.get(tensor.name)
        if sums is None or not (tokens := float(sums.counts.sum())):
            return None
        squares = sums.squares.reshape(-1, tensor.values.shape[-1]).astype(np.float64)
        if sums.counts.size > 1:
            squares += _PRIOR_TOKENS * squares.sum(0) / tokens
        squares += _FLOOR * np.median(squares, axis=1, keepdims=True)
        squares /= max(squares.max(), np.finfo(np.float64).tiny)
        if sums.products is None:
            return Importance(squares.astype(np.float32))
        # Chance correlations grow with the columns of a span, and fade with the tokens.
        chance = _CHANCE * min(sums.products.shape) / tokens
        damping = (_LEAST_DAMPING + chance) / (1 + chance)
        return Importance(squares.astype(np.float32), sums.products, damping)
