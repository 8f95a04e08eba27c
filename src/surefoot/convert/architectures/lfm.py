"""Liquid's LFM2 and LFM3: most layers have a short convolution in place of attention."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from gguf import ExpertGatingFuncType

from surefoot.convert.architectures.decoder import (
    LONGEST_LIST,
    Decoder,
    block_tensor,
    block_weight,
    convolution,
    with_final_norm,
)
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.architectures.gemma import add_local_rope_and_softcap
from surefoot.convert.architectures.rope import Rope, describe_rope, proportional, rope_settings
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule

_LFM2 = {
    "max_position_embeddings": 128_000,
    "num_key_value_heads": 8,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
    "conv_L_cache": 3,
}
_LFM2_MOE = _LFM2 | {"num_dense_layers": 2, "num_experts_per_tok": 4, "norm_topk_prob": True}
_LFM3 = _LFM2 | {
    "num_key_value_heads": 4,
    "head_dim": 128,
    "conv_L_cache": 7,
    "sliding_window": 256,
    "use_sandwich_norm": True,
    "rope_parameters": {
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5}
    },
}
_MATRICES = ("w1", "w3", "w2")  # Gate, up and down.
_CONVOLUTION, _FULL, _SLIDING = "conv", "full_attention", "sliding_attention"
# The first files gave the last norm this name by mistake, and readers still expect it.
_LFM2_FINAL_NORM = "token_embd_norm"


def describe_lfm2(config: Document) -> ModelLayout:
    inner = config.count(config.spelling("block_ff_dim", "intermediate_size"))
    if config.fields.get("block_auto_adjust_ff_dim", True):
        inner = 2 * inner // 3
        if config.fields.get("block_ffn_dim_multiplier", 1) is not None:
            inner = int(config.number("block_ffn_dim_multiplier", 1) * inner)
            inner += -inner % config.count("block_multiple_of", 256)
    decoder = _decoder(config, _LFM2, intermediate_size=inner)
    listed = config.optional("full_attn_idxs", list)
    blocks = range(config.count("num_hidden_layers", most=LONGEST_LIST))
    usual = [_FULL if listed is None or block in listed else _CONVOLUTION for block in blocks]
    kinds = decoder.layer_kinds(_CONVOLUTION, _FULL, default=usual)
    mlp = _mlp(decoder)
    layout = _layout("lfm2", decoder, decoder.rope(), kinds, _attention(decoder), lambda _: mlp)
    return with_final_norm(layout, _LFM2_FINAL_NORM, "model.embedding_norm")


def describe_lfm2_moe(config: Document) -> ModelLayout:
    decoder = _decoder(config, _LFM2_MOE)
    config = decoder.config
    config.require("use_expert_bias", True)
    config.require("norm_topk_prob", True)
    config.require("routed_scaling_factor", 1)  # llama.cpp would ignore any other.
    inner, dense = config.count("moe_intermediate_size"), config.count("num_dense_layers", least=0)
    decoder.metadata |= {
        "expert_feed_forward_length": inner,
        "leading_dense_block_count": dense,
        "expert_gating_func": int(ExpertGatingFuncType.SIGMOID),
    }
    experts = Experts(decoder, inner, "feed_forward.experts", _MATRICES)
    mlp = _mlp(decoder)
    mixture = [
        experts.router("feed_forward.gate"),
        block_tensor("exp_probs_b.bias", "feed_forward.expert_bias", experts.count),
        *experts.apart(),
    ]
    layout = _layout(
        "lfm2moe",
        decoder,
        decoder.rope(),
        decoder.layer_kinds(_CONVOLUTION, _FULL),
        _attention(decoder),
        lambda block: mlp if block < dense else mixture,
    )
    return with_final_norm(layout, _LFM2_FINAL_NORM, "model.embedding_norm")


def describe_lfm3(config: Document) -> ModelLayout:
    decoder = _decoder(config, _LFM3)
    config = decoder.config
    config.require("use_attention_gate", True)
    blocks = range(config.count("num_hidden_layers", most=LONGEST_LIST))
    usual = [(_SLIDING, _CONVOLUTION, _FULL, _CONVOLUTION)[block % 4] for block in blocks]
    kinds = decoder.layer_kinds(_CONVOLUTION, _FULL, _SLIDING, default=[_CONVOLUTION, *usual[1:]])
    decoder.metadata |= {
        "attention.sliding_window": config.count("sliding_window"),
        "attention.sliding_window_pattern": [kind == _SLIDING for kind in kinds],
    }
    add_local_rope_and_softcap(decoder)
    settings = rope_settings(config, _FULL)
    if settings.fields.get("rope_type") != "proportional":
        settings.require("partial_rotary_factor", 1)
    scalings = {"default": proportional, "proportional": proportional}  # Readers need its tensor.
    rope = describe_rope(settings, decoder.head_size, scalings)

    gate = block_weight("attn_gate", "self_attn.g_proj", decoder.heads, decoder.width)
    released = replace(gate, source=gate.source.replace("g_proj", "gate_proj"))
    attention = [*decoder.attention(), *decoder.head_norms(), replace(released, fallback=gate)]
    rest = _mlp(decoder)
    if config.optional("use_sandwich_norm", bool):
        rest += [
            decoder.norm("post_attention_norm", "post_operator_norm"),
            decoder.norm("post_ffw_norm", "post_ffn_norm"),
        ]
    layout = _layout("lfm3", decoder, rope, kinds, attention, lambda _: rest)
    return with_final_norm(layout, "output_norm", "model.embedding_norm")


def _decoder(config: Document, defaults: Mapping[str, Any], **fields: Any) -> Decoder:
    config.require("conv_bias", False)
    fields["rms_norm_eps"] = config.number("norm_eps", 1e-5)
    if (tied := config.optional("tie_embedding", bool)) is not None:
        fields["tie_word_embeddings"] = tied
    return Decoder(Document(config.origin, config.fields | fields), defaults)


def _attention(decoder: Decoder) -> list[TensorRule]:
    *inputs, output = decoder.attention()
    return [
        *inputs,
        block_weight("attn_output", "self_attn.out_proj", *output.shape),
        *(
            block_weight(f"attn_{x}_norm", f"self_attn.{x}_layernorm", decoder.head_size)
            for x in "qk"
        ),
    ]


def _mlp(decoder: Decoder) -> list[TensorRule]:
    return [
        replace(rule, source=f"model.layers.{{}}.feed_forward.{name}.weight")
        for rule, name in zip(decoder.feed_forward(), _MATRICES, strict=True)
    ]


def _layout(
    architecture: str,
    decoder: Decoder,
    rope: Rope,
    kinds: list[str],
    attention: list[TensorRule],
    rest: Callable[[int], list[TensorRule]],
) -> ModelLayout:
    width, taps = decoder.width, decoder.config.count("conv_L_cache")
    decoder.metadata["shortconv.l_cache"] = taps
    decoder.attend_only_in([kind != _CONVOLUTION for kind in kinds])
    norms = [decoder.norm("attn_norm", "operator_norm"), decoder.norm("ffn_norm", "ffn_norm")]
    short = [
        block_weight("shortconv.in_proj", "conv.in_proj", 3 * width, width),
        convolution("shortconv.conv", "conv.conv", width, taps),
        block_weight("shortconv.out_proj", "conv.out_proj", width, width),
    ]
    return decoder.layout(
        architecture,
        rope,
        lambda block: norms + (short if kinds[block] == _CONVOLUTION else attention) + rest(block),
    )
