"""Mamba-2's layers, as Granite and Nemotron have them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from surefoot.convert.architectures.decoder import Decoder, block_tensor, block_weight, convolution
from surefoot.convert.layout import TensorRule
from surefoot.convert.tensors import Tensor, mapped, rearranged
from surefoot.errors import ModelFileError

# The second is how transformers now saves the first.
_UNLIMITED = ([0, math.inf], [0, {"__float__": "Infinity"}])


def decays(logarithms: Tensor) -> Tensor:
    return mapped(logarithms, lambda logs: -np.exp(logs))


def mamba(
    decoder: Decoder, module: str, *, heads: int, head_size: int, groups: int, state: int, taps: int
) -> list[TensorRule]:
    """Records the sizes in the decoder's metadata."""
    config, inner = decoder.config, heads * head_size
    config.require("time_step_limit", *_UNLIMITED)
    config.require("mamba_dt_limit", *_UNLIMITED)
    config.require("mamba_proj_bias", False)
    config.require("mamba_conv_bias", True)
    if heads % groups or not 0 < inner < 2**32:
        raise ModelFileError(
            f"{config.origin} gives Mamba {heads} heads of size {head_size} in {groups} groups, "
            "which cannot be"
        )
    decoder.metadata |= {
        "ssm.conv_kernel": taps,
        "ssm.state_size": state,
        "ssm.group_count": groups,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": inner,
    }
    channels, as_column = inner + 2 * groups * state, partial(replace, shape=(heads, 1))
    by_group = partial(rearranged, change=np.asarray, shape=(groups, inner // groups))
    norm = block_weight("ssm_norm", f"{module}.norm", inner).in_f32()
    return [
        block_weight("ssm_in", f"{module}.in_proj", inner + channels + heads, decoder.width),
        convolution("ssm_conv1d", f"{module}.conv1d", channels, taps),
        block_tensor("ssm_conv1d.bias", f"{module}.conv1d.bias", channels),
        block_tensor("ssm_dt.bias", f"{module}.dt_bias", heads),
        block_tensor("ssm_a", f"{module}.A_log", heads).viewed(decays).viewed(as_column),
        block_tensor("ssm_d", f"{module}.D", heads).viewed(as_column),
        norm.viewed(partial(replace, shape=(groups, inner // groups, 1))).viewed(by_group),
        block_weight("ssm_out", f"{module}.out_proj", decoder.width, inner),
    ]
