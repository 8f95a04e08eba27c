"""Folds Hadamard rotations into a tiny model's weights, as Bonsai's files have them."""

import re
from typing import Any, NamedTuple

import numpy as np

from support.tiny_gguf import Tensor

PREFIX = "prism.hadamard."
TOKENS = "token_embd.weight"
_ROTATABLE = (
    r"output\.weight|blk\.\d+\.(attn_(q|k|v|qkv|gate|output)|ssm_out"
    r"|ffn_(gate|up|down|gate_up)(_exps|_shexp)?)\.weight"
)


class Rotated(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


def rotated(model, block=32, only="", *, signs=True):
    """An F32 model that computes the same, but for rounding.

    `only` is a pattern for the tensors to rotate.
    """
    names = [n for n in model.tensors if re.fullmatch(_ROTATABLE, n) and re.search(only, n)]
    tables = [TOKENS] if re.search(only, TOKENS) else []
    matrices = {name: model.tensors[name].values() for name in names + tables}
    widths = sorted({matrix.shape[-1] for matrix in matrices.values()})
    rng = np.random.default_rng(block)
    flips = {width: rng.choice([-1, 1] if signs else [1], width) for width in widths}

    tensors = dict(model.tensors)
    for name, matrix in matrices.items():
        columns = _grouped(matrix, model.metadata) if "ssm_out" in name else matrix
        blocks = (columns * flips[matrix.shape[-1]]).reshape(-1, block)
        tensors[name] = Tensor.of(_transformed(blocks).reshape(matrix.shape))

    is_tied = bool(tables) and "output.weight" not in tensors
    settings = {
        "version": 2 if is_tied else 1,
        "block_size": block,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit" if signs else "identity",
        "weight_names": names,
        "inverse_weight_names": tables,
        "sign_widths": widths if signs else [],
        "sign_values": np.concatenate(list(flips.values())).tolist() if signs else [],
        "tied_output": is_tied,
        "gdn_v_grouped": any("ssm_out" in name for name in names),
    }
    own = {PREFIX + key: value for key, value in settings.items() if value}
    return Rotated(model.metadata | own, tensors)


def _transformed(blocks):
    """By Sylvester's matrix, which is the Kronecker product of two smaller ones."""
    size = blocks.shape[1]
    first, second = _sylvester(min(size, 64)), _sylvester(max(size // 64, 1))
    return first @ blocks.reshape(-1, len(first), len(second)) @ second


def _sylvester(size):
    return np.kron([[1, 1], [1, -1]], _sylvester(size // 2)) / 2**0.5 if size > 1 else np.eye(1)


def _grouped(matrix, metadata):
    """Its columns, with the value heads of each key head together, as checkpoints have them."""
    prefix = metadata["general.architecture"] + ".ssm."
    groups, heads = metadata[prefix + "group_count"], metadata[prefix + "time_step_rank"]
    tiled = matrix.reshape(len(matrix), heads // groups, groups, -1)
    return tiled.swapaxes(1, 2).reshape(matrix.shape)
