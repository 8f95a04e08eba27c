"""Qwen3.5 and Qwen3-Next: gated delta layers, with a layer of gated attention after every few."""

import re
from dataclasses import replace

import numpy as np

from surefoot.convert.architectures.decoder import (
    Decoder,
    block_tensor,
    block_weight,
    convolution,
    plus_one,
)
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.architectures.mamba import decays
from surefoot.convert.architectures.predictor import with_one_more_block
from surefoot.convert.architectures.rope import sections
from surefoot.convert.documents import Document
from surefoot.convert.layout import Metadata, ModelLayout, TensorRule, View
from surefoot.convert.tensors import Indices, Tensor, mapped, picked_rows, some_rows, swapped_order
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
    _add_sections(decoder)
    return _layout("qwen35", decoder, _delta_in_turns(decoder), decoder.feed_forward())


def describe_qwen35_moe(config: Document) -> ModelLayout:
    decoder = Decoder(config, _DEFAULTS | {"num_key_value_heads": 2, "num_experts_per_tok": 8})
    _add_sections(decoder)
    return _layout("qwen35moe", decoder, _delta_in_turns(decoder), _mixture(decoder))


def describe_qwen3_next(config: Document) -> ModelLayout:
    decoder = Decoder(config, _DEFAULTS | {"num_key_value_heads": 2, "num_experts_per_tok": 10})
    config.require("norm_topk_prob", True)
    config.require("decoder_sparse_step", 1)
    config.require("mlp_only_layers", [])
    return _layout("qwen3next", decoder, _delta_by_key_head(decoder), _mixture(decoder))


def _add_sections(decoder: Decoder) -> None:
    decoder.metadata |= sections(decoder.rope(may_be_partial=True).settings, [11, 11, 10])


def _mixture(decoder: Decoder) -> list[TensorRule]:
    inner = decoder.config.count("moe_intermediate_size")
    shared = decoder.config.count("shared_expert_intermediate_size")
    decoder.metadata |= {
        "expert_feed_forward_length": inner,
        "expert_shared_feed_forward_length": shared,
    }
    experts = Experts(decoder, inner)
    return [
        experts.router(),
        *experts.apart(),
        block_weight("ffn_gate_inp_shexp", "mlp.shared_expert_gate", 1, decoder.width).in_f32(),
        *decoder.feed_forward(shared, "_shexp", "mlp.shared_expert"),
    ]


def _layout(
    architecture: str, decoder: Decoder, delta: list[TensorRule], feed_forward: list[TensorRule]
) -> ModelLayout:
    period = decoder.config.count("full_attention_interval", 4)
    recurrent = decoder.layers_that_are("linear_attention", period)
    decoder.metadata |= {"full_attention_interval": period, "attention.recurrent_layers": recurrent}
    query, *others = decoder.attention()
    with_gates = replace(query, shape=(2 * query.shape[0], decoder.width))
    attention = [with_gates, *others, *map(plus_one, decoder.head_norms())]
    norms = [*map(plus_one, decoder.block([], [], "post_attention_norm"))]
    layout = decoder.layout(
        architecture,
        decoder.rope(may_be_partial=True),
        lambda block: norms + (delta if recurrent[block] else attention) + feed_forward,
        norms_add_one=True,
    )
    return _with_predictor(layout, decoder, norms + attention + feed_forward, recurrent)


def _with_predictor(
    layout: ModelLayout, decoder: Decoder, block: list[TensorRule], recurrent: list[bool]
) -> ModelLayout:
    norms = {
        "enorm": "pre_fc_norm_embedding",
        "hnorm": "pre_fc_norm_hidden",
        "shared_head_norm": "norm",
    }
    rules = [
        *block,
        block_weight("nextn.eh_proj", "fc", decoder.width, 2 * decoder.width),
        *(plus_one(decoder.norm(f"nextn.{target}", source)) for target, source in norms.items()),
    ]

    def usual_name(stored: str) -> str | None:
        own = _PREDICTOR.fullmatch(stored)
        return f"model.layers.{decoder.blocks}.{own[1]}" if own else layout.usual_name(stored)

    metadata: Metadata = {"attention.recurrent_layers": [*recurrent, False]}
    return with_one_more_block(layout, rules, usual_name, metadata)


def _delta_sizes(decoder: Decoder) -> tuple[int, int, int]:
    """The counts of key heads and value heads, and the size of each. Records them too."""
    config = decoder.config
    size = config.count("linear_key_head_dim")
    config.require("linear_value_head_dim", size)
    key_heads = config.count("linear_num_key_heads")
    heads = config.count("linear_num_value_heads", most=(2**32 - 1) // size)
    if heads % key_heads:
        raise ModelFileError(
            f"linear_num_value_heads in {config.origin} is {heads}; it must be a multiple of "
            f"linear_num_key_heads, {key_heads}"
        )
    decoder.metadata |= {
        "ssm.conv_kernel": config.count("linear_conv_kernel_dim"),
        "ssm.state_size": size,
        "ssm.group_count": key_heads,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * size,
    }
    return key_heads, heads, size


def _matrix(target: str, source: str, *shape: int) -> TensorRule:
    return block_weight(target, f"linear_attn.{source}", *shape)


def _after_projections(decoder: Decoder) -> list[TensorRule]:
    """The convolution, the decays, the steps' bias, the norm and the output."""
    key_heads, heads, size = _delta_sizes(decoder)
    channels, taps = (2 * key_heads + heads) * size, decoder.config.count("linear_conv_kernel_dim")
    return [
        convolution("ssm_conv1d", "linear_attn.conv1d", channels, taps),
        block_tensor("ssm_a", "linear_attn.A_log", heads).viewed(decays),
        block_tensor("ssm_dt.bias", "linear_attn.dt_bias", heads),
        _matrix("ssm_norm", "norm", size),
        _matrix("ssm_out", "out_proj", decoder.width, heads * size),
    ]


def _delta_in_turns(decoder: Decoder) -> list[TensorRule]:
    """transformers keeps a key head's value heads together. In GGUF, the key heads take turns."""
    (key_heads, heads, size), width = _delta_sizes(decoder), decoder.width
    values, before_values = heads * size, 2 * key_heads * size

    def order(index: Indices, run: int) -> Indices:
        return swapped_order(index, key_heads, heads // key_heads, run)

    def rows(run: int, start: int = 0) -> View:
        return lambda tensor: picked_rows(
            tensor, lambda row: np.where(row < start, row, start + order(row - start, run))
        )

    def columns(tensor: Tensor) -> Tensor:
        return mapped(tensor, lambda part: part.take(order(np.arange(values), size), axis=1))

    taps, decay, bias, norm, output = _after_projections(decoder)
    qkv = _matrix("attn_qkv", "in_proj_qkv", before_values + values, width)
    return [
        qkv.viewed(rows(size, before_values)),
        _matrix("attn_gate", "in_proj_z", values, width).viewed(rows(size)),
        _matrix("ssm_alpha", "in_proj_a", heads, width).viewed(rows(1)),
        _matrix("ssm_beta", "in_proj_b", heads, width).viewed(rows(1)),
        taps.viewed(rows(size, before_values)),
        decay.viewed(rows(1)),
        bias.viewed(rows(1)),
        norm,
        output.viewed(columns),
    ]


def _delta_by_key_head(decoder: Decoder) -> list[TensorRule]:
    (key_heads, heads, size), width = _delta_sizes(decoder), decoder.width
    return [
        *(
            _matrix(target, "in_proj_qkvz", 2 * (key_heads + heads) * size, width).viewed(view)
            for target, view in inputs_by_kind(key_heads, heads, size).items()
        ),
        _matrix("ssm_ba", "in_proj_ba", 2 * heads, width),
        *_after_projections(decoder),
    ]


def inputs_by_kind(key_heads: int, heads: int, size: int) -> dict[str, View]:
    """One matrix of Qwen3-Next gives each key head's query, key, values and gates in turn.

    These take GGUF's two from it, in which the rows of a kind are together.
    """
    values = heads // key_heads * size
    lengths = np.array([size, size, values, values])  # In a key head.
    starts, stride = np.cumsum(lengths) - lengths, 2 * (size + values)

    def source_row(row: Indices) -> Indices:
        kind = np.searchsorted(key_heads * starts, row, "right") - 1
        head, within = np.divmod(row - key_heads * starts[kind], lengths[kind])
        return np.asarray(head * stride + starts[kind] + within)

    def part(first: int, count: int) -> View:
        return lambda tensor: some_rows(picked_rows(tensor, source_row), first, count)

    channels = key_heads * (2 * size + values)
    return {"attn_qkv": part(0, channels), "attn_gate": part(channels, heads * size)}
