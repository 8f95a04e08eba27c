"""The small layers that follow a model's last hidden states, and run outside the engine."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import ModelFileError, NumericError, UnsupportedModelError
from surefoot.native.handles import Floats
from surefoot.native.model_file import ModelFile

Doubles = NDArray[np.float64]
Step = Callable[[Doubles], Doubles]  # Of one vector.


def _sigmoid(values: Doubles) -> Doubles:
    return np.asarray((1 + np.tanh(values / 2)) / 2)


def _gelu(values: Doubles) -> Doubles:
    return np.asarray(values * (1 + np.array([*map(math.erf, values / math.sqrt(2))])) / 2)


_ACTIVATIONS: dict[str, Step] = {
    "gelu": _gelu,
    "relu": lambda values: np.maximum(values, 0),
    "sigmoid": _sigmoid,
    "silu": lambda values: values * _sigmoid(values),
    "tanh": np.tanh,
}


@dataclass(frozen=True)
class Linear:
    weight: Doubles  # A row for each output.
    bias: Doubles

    def __call__(self, values: Doubles) -> Doubles:
        # Not by BLAS, whose sums can depend on its threads.
        return np.asarray(np.einsum("oi,i->o", self.weight, values) + self.bias)


@dataclass(frozen=True)
class LayerNorm:
    weight: Doubles
    bias: Doubles
    epsilon: float

    def __call__(self, values: Doubles) -> Doubles:
        normed = (values - values.mean()) / np.sqrt(values.var() + self.epsilon)
        return np.asarray(normed * self.weight + self.bias)


class Head:
    """Steps that run in turn."""

    def __init__(self, name: str, steps: Iterable[Step]) -> None:
        self._name = name
        self._steps: list[Step] = []
        for step in steps:
            last = self._steps[-1] if self._steps else None
            # EmbeddingGemma's two products cost eight times as much as the one that they equal.
            if isinstance(last, Linear) and isinstance(step, Linear) and _widens(last, step):
                with np.errstate(all="ignore"):
                    self._steps[-1] = Linear(_product(step.weight, last.weight), step(last.bias))
            else:
                self._steps.append(step)

    def width(self, inputs: int) -> int:
        linears = [step for step in self._steps if isinstance(step, Linear)]
        return len(linears[-1].bias) if linears else inputs

    def __call__(self, states: Floats) -> Floats:
        """Of a vector, or of each row."""
        if not self._steps:
            return states
        if states.ndim > 1:
            return np.array([self(row) for row in states])
        values = states.astype(np.float64)
        with np.errstate(all="ignore"):
            for step in self._steps:
                values = step(values)
            result = values.astype(np.float32)
        if not np.isfinite(result).all():
            raise NumericError(
                f"The {self._name} gave a non-finite value: download the model again"
            )
        return result


def _widens(first: Linear, second: Linear) -> bool:
    return len(first.bias) >= max(first.weight.shape[1], len(second.bias))


def _product(left: Doubles, right: Doubles) -> Doubles:
    """In whole numbers so short that every sum is exact, and so the same in any order."""
    bits = (np.finfo(np.float64).nmant - len(right).bit_length()) // 2

    def split(matrix: Doubles, axis: int) -> tuple[Doubles, Doubles]:
        unit = np.ldexp(1.0, np.frexp(np.abs(matrix).max(axis, keepdims=True))[1] - bits)
        return np.rint(matrix / unit), unit

    (rows, row_units), (columns, column_units) = split(left, 1), split(right, 0)
    return np.asarray(rows @ columns * row_units * column_units)


class StepReader:
    """A name lacks its `.weight`."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._tensors = {tensor.name: tensor for tensor in file.tensors()}

    def size(self, name: str) -> int:
        """How many weights it has, or 0 if the file lacks it."""
        tensor = self._tensors.get(f"{name}.weight")
        return tensor.size if tensor else 0

    def linear(self, name: str, inputs: int, outputs: int | None = None) -> Linear:
        outputs = outputs or self.size(name) // inputs
        return Linear(self._matrix(f"{name}.weight", outputs, inputs), self._bias(name, outputs))

    def norm(self, name: str, width: int) -> LayerNorm:
        epsilon = self._file.setting(key := "attention.layer_norm_epsilon")
        if not isinstance(epsilon, float | int):
            raise ModelFileError(f"tensor '{name}.weight' needs a number in the metadata's '{key}'")
        weight = self._matrix(f"{name}.weight", 1, width)[0]
        return LayerNorm(weight, self._bias(name, width), epsilon)

    def activation(self, key: str, default: str | None = None) -> list[Step]:
        """The one that a key names, if any."""
        name = self._file.setting(key)
        if (name := default if name is None else str(name)) is None:
            return []
        if name not in _ACTIVATIONS:
            raise UnsupportedModelError(
                f"the activation {name!r} ('{key}') is not supported; these are: "
                f"{', '.join(_ACTIVATIONS)}"
            )
        return [_ACTIVATIONS[name]]

    def _bias(self, name: str, size: int) -> Doubles:
        is_there = f"{name}.bias" in self._tensors
        return self._matrix(f"{name}.bias", 1, size)[0] if is_there else np.zeros(size)

    def _matrix(self, name: str, rows: int, columns: int) -> Doubles:
        if (tensor := self._tensors.get(name)) is None:
            raise ModelFileError(f"the file lacks tensor '{name}': convert the model again")
        if not rows or tensor.size != rows * columns or tensor.shape[:1] != (columns,):
            raise ModelFileError(
                f"tensor '{name}' is {' x '.join(map(str, tensor.shape))}, but the metadata "
                f"makes it {columns} x {rows}"
            )
        return self._file.decode(tensor).astype(np.float64).reshape(rows, columns)
