"""Qwen3.5: gated delta layers, with a layer of gated attention after every few."""

import re
from dataclasses import replace

import numpy as np

from surefoot.convert.architectures.decoder import (
    Decoder,
    block_tensor,
    block_weight,
    plus_one,
)
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.architectures.rope import sections
from surefoot.convert.documents import Document
from surefoot.convert.layout import Metadata, ModelLayout, TensorRule, View
from surefoot.convert.tensors import Indices, Tensor, mapped, picked_rows, swapped_order
from surefoot.errors import ModelFileError

_PREDICTOR = re.compile(r"(?:model\.)?mtp\.(?:layers\.0\.)?(.+)")
_DEFAULTS = {
    "max_position_embeddings": 32_768,
    "head_dim": 256,
    "partial_rotary_factor": 0.25,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}


def describe_qwen35(config: Document) -> ModelLayout:
    decoder = Decoder(config, _DEFAULTS | {"num_key_value_heads": 4})
    return _layout("qwen35", decoder, decoder.feed_forward())


def describe_qwen35_moe(config: Document) -> ModelLayout:
    decoder = Decoder(config, _DEFAULTS | {"num_key_value_heads": 2, "num_experts_per_tok": 8})
    inner = config.count("moe_intermediate_size")
    shared = config.count("shared_expert_intermediate_size")
    decoder.metadata |= {
        "expert_feed_forward_length": inner,
        "expert_shared_feed_forward_length": shared,
    }
    experts = Experts(decoder, inner)
    feed_forward = [
        experts.router(),
        *experts.apart(),
        block_weight("ffn_gate_inp_shexp", "mlp.shared_expert_gate", 1, decoder.width).in_f32(),
        *decoder.feed_forward(shared, "_shexp", "mlp.shared_expert"),
    ]
    return _layout("qwen35moe", decoder, feed_forward)


def _layout(architecture: str, decoder: Decoder, feed_forward: list[TensorRule]) -> ModelLayout:
    period = decoder.config.count("full_attention_interval", 4)
    recurrent = decoder.layers_that_are("linear_attention", period)
    rope = decoder.rope(may_be_partial=True)
    decoder.metadata |= {
        **sections(rope.settings, [11, 11, 10]),
        "full_attention_interval": period,
        "attention.recurrent_layers": recurrent,
    }
    query, *others = decoder.attention()
    with_gates = replace(query, shape=(2 * query.shape[0], decoder.width))
    attention = [with_gates, *others, *map(plus_one, decoder.head_norms())]
    delta = _gated_delta(decoder)
    norms = [*map(plus_one, decoder.block([], [], "post_attention_norm"))]
    layout = decoder.layout(
        architecture,
        rope,
        lambda block: norms + (delta if recurrent[block] else attention) + feed_forward,
        norms_add_one=True,
    )
    block = norms + attention + feed_forward
    return replace(layout, with_predictor=_with_predictor(layout, decoder, block, recurrent))


def _with_predictor(
    layout: ModelLayout, decoder: Decoder, block: list[TensorRule], recurrent: list[bool]
) -> ModelLayout:
    """In GGUF it is one more block."""
    last, width = layout.block_count, decoder.width
    norms = {
        "enorm": "pre_fc_norm_embedding",
        "hnorm": "pre_fc_norm_hidden",
        "shared_head_norm": "norm",
    }
    rules = [
        *block,
        block_weight("nextn.eh_proj", "fc", width, 2 * width),
        *(plus_one(decoder.norm(f"nextn.{target}", source)) for target, source in norms.items()),
    ]

    def usual_name(stored: str) -> str | None:
        own = _PREDICTOR.fullmatch(stored)
        return f"model.layers.{last}.{own[1]}" if own else layout.usual_name(stored)

    metadata: Metadata = {
        "block_count": last + 1,
        "nextn_predict_layers": 1,
        "attention.recurrent_layers": [*recurrent, False],
    }
    return replace(
        layout,
        metadata=layout.metadata | metadata,
        block_count=last + 1,
        block_rules=lambda index: rules if index == last else layout.block_rules(index),
        usual_name=usual_name,
    )


def _gated_delta(decoder: Decoder) -> list[TensorRule]:
    config, width = decoder.config, decoder.width
    taps, size = config.count("linear_conv_kernel_dim"), config.count("linear_key_head_dim")
    config.require("linear_value_head_dim", size)
    key_heads = config.count("linear_num_key_heads")
    heads = config.count("linear_num_value_heads", most=(2**32 - 1) // size)
    if heads % key_heads:
        raise ModelFileError(
            f"linear_num_value_heads in {config.origin} is {heads}; it must be a multiple of "
            f"linear_num_key_heads, {key_heads}"
        )
    values, before_values = heads * size, 2 * key_heads * size
    channels = before_values + values
    decoder.metadata |= {
        "ssm.conv_kernel": taps,
        "ssm.state_size": size,
        "ssm.group_count": key_heads,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": values,
    }

    # transformers keeps a key head's value heads together. In GGUF, the key heads take turns.
    def order(index: Indices, run: int) -> Indices:
        return swapped_order(index, key_heads, heads // key_heads, run)

    def rows(run: int, start: int = 0) -> View:
        return lambda tensor: picked_rows(
            tensor, lambda row: np.where(row < start, row, start + order(row - start, run))
        )

    def columns(tensor: Tensor) -> Tensor:
        return mapped(tensor, lambda part: part.take(order(np.arange(values), size), axis=1))

    def matrix(target: str, source: str, *shape: int) -> TensorRule:
        return block_weight(target, f"linear_attn.{source}", *shape)

    convolution = matrix("ssm_conv1d", "conv1d", channels, 1, taps).in_f32()
    decay = block_tensor("ssm_a", "linear_attn.A_log", heads).viewed(rows(1))
    return [
        matrix("attn_qkv", "in_proj_qkv", channels, width).viewed(rows(size, before_values)),
        matrix("attn_gate", "in_proj_z", values, width).viewed(rows(size)),
        matrix("ssm_alpha", "in_proj_a", heads, width).viewed(rows(1)),
        matrix("ssm_beta", "in_proj_b", heads, width).viewed(rows(1)),
        convolution.viewed(lambda tensor: replace(tensor, shape=(channels, taps))).viewed(
            rows(size, before_values)
        ),
        decay.viewed(lambda tensor: mapped(tensor, lambda logs: -np.exp(logs))),
        block_tensor("ssm_dt.bias", "linear_attn.dt_bias", heads).viewed(rows(1)),
        matrix("ssm_norm", "norm", size),
        matrix("ssm_out", "out_proj", width, values).viewed(columns),
    ]
