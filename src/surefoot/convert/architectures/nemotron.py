"""NVIDIA's Nemotron-H and Nemotron 3. A layer is one block: Mamba-2, attention without RoPE, an
MLP without a gate, or experts."""

from dataclasses import replace

from surefoot.convert.architectures.decoder import (
    Decoder,
    block_weight,
    usual_name,
    vocabulary_rules,
)
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.architectures.mamba import mamba
from surefoot.convert.architectures.routing import sigmoid_router
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule, weight

_DEFAULTS = {
    "max_position_embeddings": 4096,
    "num_key_value_heads": 8,
    "num_experts_per_tok": 2,
    "norm_topk_prob": True,
}
_MAMBA, _ATTENTION, _MLP, _EXPERTS = "linear_attention", "full_attention", "mlp", "moe"
# The letters of a pattern, and the names that older lists have.
_KINDS = {
    "M": _MAMBA,
    "*": _ATTENTION,
    "-": _MLP,
    "E": _EXPERTS,
    "mamba": _MAMBA,
    "attention": _ATTENTION,
}


def describe_nemotron_h(config: Document) -> ModelLayout:
    decoder = _decoder(config)
    config, width = decoder.config, decoder.width
    config.require("mlp_hidden_act", "relu2")
    config.require("mamba_hidden_act", "silu")
    for key in ("use_bias", "mlp_bias", "attention_bias"):
        config.require(key, False)
    config.require("use_conv_bias", True)
    config.require("sliding_window", None)
    kinds = decoder.layer_kinds(_MAMBA, _ATTENTION, _MLP, _EXPERTS)
    attention = [
        replace(rule, source=rule.source.replace("self_attn", "mixer"))
        for rule in decoder.paired_attention()
    ]
    blocks = {_MAMBA: _mamba(decoder), _ATTENTION: attention}
    widths = {}
    if _MLP in kinds:
        widths[_MLP] = decoder.ffn_width
        blocks[_MLP] = decoder.feed_forward(module="mixer")[1:]
    if _EXPERTS in kinds:
        widths[_EXPERTS] = config.count("moe_intermediate_size")
        blocks[_EXPERTS] = _mixture(decoder, widths[_EXPERTS])
    decoder.attend_only_in([kind == _ATTENTION for kind in kinds])
    decoder.metadata |= {
        "feed_forward_length": [widths.get(kind, 0) for kind in kinds],
        "attention.layer_norm_epsilon": config.number("rms_norm_eps"),
        "rope.scaling.finetuned": False,
    }
    return ModelLayout(
        architecture="nemotron_h_moe" if _EXPERTS in kinds else "nemotron_h",
        vocab_size=decoder.vocab_size,
        metadata=decoder.metadata,
        model_rules=[
            *vocabulary_rules("model.embeddings", decoder.vocab_size, width, decoder.tied),
            weight("output_norm", "model.norm_f", width),
        ],
        block_count=decoder.blocks,
        block_rules=lambda block: [decoder.norm("attn_norm", "norm"), *blocks[kinds[block]]],
        usual_name=lambda stored: usual_name(stored.removeprefix("backbone.")),
    )


def _decoder(config: Document) -> Decoder:
    """With the config in the usual spellings."""
    pattern = config.optional("hybrid_override_pattern", str) or ""
    listed = config.optional("layers_block_type", list) or list(pattern)
    fields = {
        "layer_types": [_KINDS.get(str(kind), kind) for kind in listed],
        "num_hidden_layers": len(listed) or None,
        "head_dim": config.count(config.spelling("head_dim", "attention_head_dim"), 128),
        "rms_norm_eps": config.number("layer_norm_epsilon", 1e-5),
    }
    return Decoder(Document(config.origin, config.fields | fields), _DEFAULTS)


def _mamba(decoder: Decoder) -> list[TensorRule]:
    config = decoder.config
    return mamba(
        decoder,
        "mixer",
        heads=config.count("mamba_num_heads", 128),
        head_size=config.count("mamba_head_dim", 64),
        groups=config.count(config.spelling("mamba_n_groups", "n_groups"), 8),
        state=config.count("ssm_state_size", 128),
        taps=config.count(config.spelling("mamba_d_conv", "conv_kernel"), 4),
    )


def _mixture(decoder: Decoder, inner: int) -> list[TensorRule]:
    config, width = decoder.config, decoder.width
    shared = config.count("moe_shared_expert_intermediate_size")
    decoder.metadata |= {
        "expert_feed_forward_length": inner,
        "expert_shared_feed_forward_length": shared,
        "expert_shared_count": config.count("n_shared_experts", 1),
    }
    experts = Experts(decoder, inner, "mixer.experts")
    rules = sigmoid_router(decoder, experts, "mixer")
    rules += decoder.feed_forward(shared, "_shexp", "mixer.shared_experts")[1:]
    if latent := config.count("moe_latent_size", 0, least=0):
        decoder.metadata["moe_latent_size"] = latent
        rules += [
            block_weight("ffn_latent_down", "mixer.fc1_latent_proj", latent, width),
            block_weight("ffn_latent_up", "mixer.fc2_latent_proj", width, latent),
        ]
    return rules + experts.ungated(latent or width)
