"""Matrices and inputs with the habits of real ones, and what rounding them costs."""

import gguf
import numpy as np

from surefoot.convert.encoding import encoded_size
from surefoot.native.quantizer import Importance, Quantizer

Type = gguf.GGMLQuantizationType

# The RMS error of llama-quantize on `weights()`, over theirs. tests/quantize/test_quantize_peer.py
# holds these figures against it.
PEER_ERRORS = {
    "Q4_0": 0.0975, "Q4_1": 0.08449, "Q5_0": 0.04843, "Q5_1": 0.041, "Q2_K": 0.3156,
    "Q3_K": 0.1651, "Q4_K": 0.07772, "Q5_K": 0.03946, "Q6_K": 0.01967, "IQ4_NL": 0.08263,
    "IQ4_XS": 0.0833,
}  # fmt: skip
SEARCHED = list(PEER_ERRORS)


def weights(rows=256, columns=256):
    """With heavier tails than a normal distribution's, and all exact in F16."""
    values = 0.03 * np.random.default_rng(0).standard_t(8, (rows, columns))
    return values.astype(np.float16).astype(np.float32)


def inputs(tokens, columns, seed):
    """Some columns are much larger than others, and all are correlated."""
    fixed = np.random.default_rng(0)
    mixing = fixed.standard_normal((columns, columns)) / np.arange(1, columns + 1)[:, None] ** 0.6
    sizes = np.exp(0.7 * fixed.standard_normal(columns))
    return np.random.default_rng(seed).standard_normal((tokens, columns)) @ mixing * sizes


def importance_of(samples, span=0):
    columns = samples.shape[1]
    squares = (samples**2).sum(0).astype(np.float32)
    if not span:
        return Importance(squares)
    products = np.zeros((columns, span), np.float32)
    for first in range(0, columns, span):
        part = samples[:, first : first + span]
        products[first : first + span, : part.shape[1]] = np.tril(part.T @ part)
    return Importance(squares, products, 0.05)


def encoded(values, kind, importance=None, *, threads=0, step=None):
    """[row][byte]"""
    quantizer = Quantizer(Type[kind], values.shape, importance, threads)
    rows = values.reshape(-1, values.shape[-1])
    parts = []
    for start in range(0, len(rows), step := step or len(rows)):
        part = rows[start : start + step]
        parts.append(quantizer.encode(start, Type.F32, part, encoded_size(part.shape, Type[kind])))
    return np.concatenate(parts).reshape(len(rows), -1)


def rounded(values, kind, importance=None):
    """As the gguf package decodes our bytes."""
    return gguf.dequantize(encoded(values, kind, importance), Type[kind]).reshape(values.shape)


def relative_error(values, approximation):
    return np.linalg.norm(approximation - values) / np.linalg.norm(values)


def types_in(path):
    return {each.name: each.tensor_type.name for each in gguf.GGUFReader(path).tensors}


def bytes_in(path):
    return {each.name: each.data.tobytes() for each in gguf.GGUFReader(path).tensors}
