"""A reranker's head, which turns one hidden state into a score for each label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import ModelFileError, NumericError
from surefoot.native.context import Context
from surefoot.native.handles import Floats
from surefoot.native.model_file import ModelFile, TensorInfo

_Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class _Dense:
    weight: _Doubles
    bias: _Doubles

    def __call__(self, values: _Doubles) -> _Doubles:
        # Not by BLAS, whose sums can depend on its threads.
        return np.asarray((self.weight * values).sum(1) + self.bias)


@dataclass(frozen=True)
class Classifier:
    pooler: _Dense | None
    output: _Dense
    # A language model answers "yes" or "no" after its last token. An encoder's is its first.
    is_language_model: bool
    has_token_types: bool  # RoBERTa's kind has only one, for both texts of a pair.

    @property
    def label_count(self) -> int:
        return len(self.output.bias)

    def scores(self, state: Floats) -> Floats:
        values = state.astype(np.float64)
        with np.errstate(all="ignore"):
            scores = self.output(np.tanh(self.pooler(values)) if self.pooler else values)
            if self.is_language_model and self.label_count > 1:
                weights = np.exp(scores - scores.max())
                scores = weights / weights.sum()
            result = scores.astype(np.float32)
        if not np.isfinite(result).all():
            raise NumericError("The classifier gave a non-finite score: download the model again")
        return result

    def relevance(self, scores: Floats) -> float:
        """Of an encoder's two labels, the second is "relevant"."""
        is_pair = self.label_count == 2 and not self.is_language_model
        return float(scores[1] - scores[0] if is_pair else scores[0])


def read_classifier(file: ModelFile, context: Context) -> Classifier | None:
    width = context.width
    tensors = {tensor.name: tensor for tensor in file.tensors()}

    def decoded(tensor: TensorInfo, rows: int, columns: int) -> _Doubles:
        if not rows or tensor.size != rows * columns or tensor.shape[:1] != (columns,):
            raise ModelFileError(
                f"tensor '{tensor.name}' is {' x '.join(map(str, tensor.shape))}, but the metadata "
                f"makes it {columns} x {rows}"
            )
        return file.decode(tensor).astype(np.float64).reshape(rows, columns)

    def dense(name: str, rows: int) -> _Dense:
        weight, bias = decoded(tensors[f"{name}.weight"], rows, width), tensors.get(f"{name}.bias")
        return _Dense(weight, decoded(bias, 1, rows)[0] if bias else np.zeros(rows))

    first, last = tensors.get("cls.weight"), tensors.get("cls.output.weight")
    if last:
        pooler = dense("cls", width) if first else None
        output = dense("cls.output", last.size // width)
    elif first and first.size != width * width:  # A classifier, stored under the pooler's name.
        pooler, output = None, dense("cls", first.size // width)
    else:
        return None
    types = tensors.get("token_types.weight")
    return Classifier(pooler, output, context.has_logits, bool(types and types.size > width))
