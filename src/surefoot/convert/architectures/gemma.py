"""Gemma, Gemma 2 and Gemma 3."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from surefoot.convert.architectures.decoder import Decoder, plus_one, usual_name
from surefoot.convert.architectures.rope import UNSCALED, linear
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule
from surefoot.convert.tensors import mapped

# What the queries' weights were multiplied by, which an adapter's must be too.
QUERY_FACTOR = "attention.query_weight_factor"

_GEMMA = {
    "max_position_embeddings": 8192,
    "head_dim": 256,
    "num_key_value_heads": 16,
    "tie_word_embeddings": True,
}
_GEMMA2 = _GEMMA | {
    "vocab_size": 256_000,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_GEMMA2_SOFTCAPS = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
_GEMMA3 = _GEMMA2 | {"vocab_size": 262_208, "max_position_embeddings": 131_072, "rope_theta": 1e6}


def describe_gemma(config: Document) -> ModelLayout:
    # The releases say "gelu", and mean its approximation.
    decoder = Decoder(config, _GEMMA, ("gelu_pytorch_tanh", "gelu"))
    norms = [*map(plus_one, decoder.block([], []))]
    return _tied_layout("gemma", decoder, norms + decoder.attention() + decoder.feed_forward())


def describe_gemma2(config: Document) -> ModelLayout:
    decoder = gemma_decoder(config, _GEMMA2 | _GEMMA2_SOFTCAPS)
    decoder.add_window(period=2)
    decoder.metadata |= {key: decoder.config.number(key) for key in _GEMMA2_SOFTCAPS}
    query, *others = decoder.attention()
    attention = [_with_attention_scale(query, decoder, blocks_of_27b=46), *others]
    norms = [*map(plus_one, sandwich_norms(decoder))]
    return _tied_layout("gemma2", decoder, norms + attention + decoder.feed_forward())


def describe_gemma3(config: Document, blocks_of_27b: int = 62) -> ModelLayout:
    decoder = gemma_decoder(config, _GEMMA3)
    config.require("attn_logit_softcapping", None)
    if any(decoder.sliding_layers(period=6)):
        decoder.add_window(period=6)
    add_local_rope_and_softcap(decoder)
    query_norm, key_norm = map(plus_one, decoder.head_norms())
    block = [
        *map(plus_one, sandwich_norms(decoder)),
        *decoder.attention(),
        _with_attention_scale(query_norm, decoder, blocks_of_27b),
        key_norm,
        *decoder.feed_forward(),
    ]
    rope = decoder.rope(layer_type="full_attention")
    return decoder.layout("gemma3", rope, block, norms_add_one=True)


def gemma_decoder(config: Document, defaults: Mapping[str, Any]) -> Decoder:
    return Decoder(
        config, {"hidden_activation": "gelu_pytorch_tanh", **defaults}, ("gelu_pytorch_tanh",)
    )


def sandwich_norms(decoder: Decoder) -> list[TensorRule]:
    return [
        *decoder.block([], [], "post_attention_norm"),
        decoder.norm("ffn_norm", "pre_feedforward_layernorm"),
        decoder.norm("post_ffw_norm", "post_feedforward_layernorm"),
    ]


def add_local_rope_and_softcap(decoder: Decoder) -> None:
    config = decoder.config
    local = config.section("rope_parameters").section("sliding_attention")
    local.require("rope_type", "default")
    local.require("partial_rotary_factor", 1)
    older_spelling = config.number("rope_local_base_freq", 10_000)
    decoder.metadata["rope.freq_base_swa"] = local.number("rope_theta", older_spelling)
    if config.fields.get("final_logit_softcapping"):
        decoder.metadata["final_logit_softcapping"] = config.number("final_logit_softcapping")


def _with_attention_scale(rule: TensorRule, decoder: Decoder, blocks_of_27b: int) -> TensorRule:
    """GGUF leaves readers to infer the scale from the sizes. Any other goes into the queries."""
    is_27b = decoder.blocks == blocks_of_27b
    inferred = decoder.width // decoder.heads if is_27b else decoder.head_size
    factor = (inferred / decoder.config.number("query_pre_attn_scalar")) ** 0.5
    if factor != 1 and rule.target.endswith("attn_q.weight"):
        decoder.metadata[QUERY_FACTOR] = factor
    return rule.viewed(lambda tensor: mapped(tensor, lambda rows: rows * factor))


def _tied_layout(architecture: str, decoder: Decoder, block: list[TensorRule]) -> ModelLayout:
    """These have no output matrix in GGUF, even if the checkpoint holds a copy."""
    decoder.config.require("tie_word_embeddings", True)
    rope = decoder.rope({**UNSCALED, "linear": linear})
    layout = decoder.layout(architecture, rope, block, norms_add_one=True)
    return replace(layout, usual_name=lambda name: None if "lm_head" in name else usual_name(name))
