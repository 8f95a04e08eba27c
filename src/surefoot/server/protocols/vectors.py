"""Embeddings as clients ask for them."""

import numpy as np
from numpy.typing import ArrayLike

from surefoot.errors import InvalidArgumentError
from surefoot.native.handles import Floats


def shaped(rows: ArrayLike, dimensions: int | None = None, *, normalize: bool) -> Floats:
    vectors = np.asarray(rows, np.float32)
    if dimensions and dimensions > vectors.shape[1]:
        raise InvalidArgumentError(
            f"dimensions is {dimensions}, but the model's vectors have only {vectors.shape[1]}"
        )
    vectors = vectors[:, : dimensions or None]
    if not normalize:
        return vectors
    lengths = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float32)
