"""Guesses which of a matrix's inputs are large, from the weights alone.

A few channels of the residual stream are far larger than the rest, and errors in their columns
cost the most. They are those for which the matrices that add to the stream have large rows, and
each reaches the next matrix times a norm's weight.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from surefoot.convert.encoding import float_slices
from surefoot.convert.layout import OutputTensor
from surefoot.convert.tensors import Floats, Tensor
from surefoot.native.quantizer import Importance

_EXPERTS = ("", "_exps", "_shexp")
# For each half of a layer: the names of its norm, the matrices that read that, and those that add.
_HALVES = (
    (
        ("attn_norm",),
        (
            *("attn_q", "attn_k", "attn_v", "attn_qkv", "attn_gate", "attn_q_a", "attn_kv_a_mqa"),
            *("ssm_in", "shortconv.in_proj"),
        ),
        ("attn_output", "ssm_out", "shortconv.out_proj"),
    ),
    (
        ("ffn_norm", "post_attention_norm", "attn_norm"),
        tuple(f"ffn_{part}{kind}" for part in ("gate", "up", "gate_up") for kind in _EXPERTS),
        tuple(f"ffn_down{kind}" for kind in _EXPERTS),
    ),
)
# Around the median. They bound the harm of a wrong guess, and take little from a right one.
_LEAST, _MOST = 0.25, 64
_SAMPLED_SLICES = 4  # Of the embeddings.
_SAMPLED_EXPERTS = 4


def estimate_importance(tensors: Sequence[OutputTensor]) -> dict[str, Importance]:
    """By name, for the matrices that read the stream of a model whose norms come before blocks."""
    named = {each.name.removesuffix(".weight"): each.values for each in tensors}
    table = named.get("token_embd")
    # A norm after a block, as in Gemma, rescales what the block adds.
    if table is None or not math.prod(table.shape) or "blk.0.post_ffw_norm" in named:
        return {}
    width, found = table.shape[-1], {}
    with closing(float_slices(table)) as slices:
        sample = [_mean_squares(rows.T) for rows in itertools.islice(slices, _SAMPLED_SLICES)]
    power = np.mean(sample, axis=0)

    def existing(prefix: str, names: Sequence[str], axis: int) -> list[str]:
        candidates = (prefix + name for name in names if prefix + name in named)
        return [name for name in candidates if named[name].shape[axis:][:1] == (width,)]

    def guess(norms: list[str], readers: list[str]) -> None:
        if not norms or not readers or named[norms[0]].shape != (width,):
            return
        # Large channels also grow by adding up in step, hence the square of their power.
        squares = (np.concatenate(list(float_slices(named[norms[0]]))).ravel() * power) ** 2
        if (median := np.median(squares)) > 0:
            bounded = np.clip(squares / median, _LEAST, _MOST).astype(np.float32)
            for name in readers:
                matrices = math.prod(named[name].shape[:-2])
                found[f"{name}.weight"] = Importance(np.tile(bounded, matrices))

    for layer in itertools.takewhile(lambda n: f"blk.{n}.attn_norm" in named, itertools.count()):
        prefix = f"blk.{layer}."
        for norms, readers, writers in _HALVES:
            guess(existing(prefix, norms, -1), existing(prefix, readers, -1))
            for name in existing(prefix, writers, -2):
                power = power + _row_power(named[name])
    output = "output" if "output" in named else "token_embd"
    guess(existing("", ["output_norm"], -1), existing("", [output], -1))
    return found


def _mean_squares(rows: Floats) -> NDArray[np.float64]:
    return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=np.float64) / rows.shape[1])


def _row_power(tensor: Tensor) -> NDArray[np.float64] | float:
    """The mean square of each row, averaged over the first few matrices of any experts."""
    if len(tensor.shape) < 2 or not math.prod(tensor.shape):
        return 0
    *outer, height, width = tensor.shape
    first = replace(tensor, shape=(min(math.prod(outer), _SAMPLED_EXPERTS) * height, width))
    powers = np.concatenate([_mean_squares(rows) for rows in float_slices(first)])
    return np.asarray(powers.reshape(-1, height).mean(0))
