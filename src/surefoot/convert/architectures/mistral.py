"""Mistral's families, which are Llama as long as their sliding window never slides."""

import re
from dataclasses import replace
from functools import partial

from surefoot.convert.architectures.decoder import Decoder, usual_name
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.architectures.llama import llama_layout
from surefoot.convert.architectures.rope import LLAMA_SCALINGS, yarn
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout

_MISTRAL = {"max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096}
_MIXTRAL = _MISTRAL | {
    "sliding_window": None,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
    "num_experts_per_tok": 2,
}
_MINISTRAL3 = {
    "max_position_embeddings": 262_144,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rms_norm_eps": 1e-5,
}
_EXPERT_MATRICES = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


def describe_mistral(config: Document) -> ModelLayout:
    decoder = Decoder(config, _MISTRAL)
    decoder.cut_context_to_window()
    return llama_layout("llama", decoder)


def describe_mixtral(config: Document) -> ModelLayout:
    decoder = Decoder(config, _MIXTRAL)
    decoder.cut_context_to_window()
    experts = Experts(decoder, decoder.ffn_width)
    block = decoder.block(decoder.paired_attention(), [experts.router(), *experts.apart()])
    layout = decoder.layout("llama", decoder.rope(LLAMA_SCALINGS), block)
    return replace(layout, usual_name=_mixtral_name)


def describe_mistral3(config: Document) -> ModelLayout:
    """The text model of Mistral Small 3, or Ministral 3, which scales queries by their position."""
    config.require("model_type", "mistral", "ministral3")
    is_ministral = config.fields.get("model_type") == "ministral3"
    decoder = Decoder(config, _MINISTRAL3 if is_ministral else _MISTRAL)
    decoder.cut_context_to_window()
    rope = decoder.rope({**LLAMA_SCALINGS, "yarn": partial(yarn, has_log_multiplier=True)})
    if is_ministral and rope.settings.fields.get("llama_4_scaling_beta") != 0:
        decoder.metadata |= {
            "attention.temperature_scale": rope.settings.number("llama_4_scaling_beta"),
            "rope.scaling.original_context_length": rope.trained_context,
        }
    block = decoder.block(decoder.paired_attention(), decoder.feed_forward())
    return decoder.layout("mistral3", rope, block)


def _mixtral_name(stored: str) -> str | None:
    name = re.sub(r"\bw[123]\b", lambda found: _EXPERT_MATRICES[found[0]], stored)
    return usual_name(name.replace("block_sparse_moe", "mlp"))
