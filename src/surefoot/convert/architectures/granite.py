"""IBM's Granite: Llama with four multipliers, and maybe with experts and Mamba-2 layers."""

from dataclasses import replace
from functools import partial

from surefoot.convert.architectures.decoder import Decoder, block_weight, usual_name
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.architectures.llama import llama_layout
from surefoot.convert.architectures.mamba import mamba
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule
from surefoot.convert.tensors import some_rows

_SCALES = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
_MOE = {"num_local_experts": 8, "num_experts_per_tok": 2}
_HYBRID = _MOE | {"shared_intermediate_size": 1024}
# The releases' names, and those that transformers has in memory.
_RESPELLED = {
    "moe.input_linear.weight": "moe.experts.gate_up_proj",
    "moe.output_linear.weight": "moe.experts.down_proj",
    "moe.router.layer.": "moe.router.",
}
_MAMBA = ("linear_attention", "mamba")


def describe_granite(config: Document) -> ModelLayout:
    return llama_layout("granite", _decoder(config, {}))


def describe_granite_moe(config: Document) -> ModelLayout:
    decoder = _decoder(config, _MOE)
    block = decoder.block(decoder.paired_attention(), _feed_forward(decoder))
    return replace(decoder.layout("granitemoe", decoder.rope(), block), usual_name=_usual_name)


def describe_granite_hybrid(config: Document) -> ModelLayout:
    """Some releases of this type have no Mamba layer, and some no experts."""
    decoder = _decoder(config, _HYBRID)
    kinds = decoder.layer_kinds(*_MAMBA, "full_attention", "attention")
    attends = [kind not in _MAMBA for kind in kinds]
    feed_forward = _feed_forward(decoder)
    attention = recurrent = decoder.block(decoder.paired_attention(), feed_forward)
    architecture = "granitemoe" if decoder.metadata["expert_count"] else "granite"
    if not all(attends):
        architecture, recurrent = "granitehybrid", decoder.block(_mamba(decoder), feed_forward)
    decoder.attend_only_in(attends)
    # Readers take this key to say whether there is any RoPE.
    has_rope = config.optional("position_embedding_type", str) == "rope"
    decoder.metadata["rope.scaling.finetuned"] = has_rope
    layout = decoder.layout(
        architecture, decoder.rope(), lambda block: attention if attends[block] else recurrent
    )
    return replace(layout, usual_name=_usual_name)


def _decoder(config: Document, defaults: dict[str, int]) -> Decoder:
    decoder = Decoder(config, defaults)
    decoder.metadata |= {key: config.number(name, 1) for key, name in _SCALES.items()}
    return decoder


def _usual_name(stored: str) -> str | None:
    for released, usual in _RESPELLED.items():
        stored = stored.replace(released, usual)
    return usual_name(stored)


def _feed_forward(decoder: Decoder) -> list[TensorRule]:
    """Without experts, the shared one is the usual MLP."""
    config = decoder.config
    has_experts = config.count("num_local_experts", least=0) != 0
    shared = config.count("shared_intermediate_size", 0, least=0 if has_experts else 1)
    if shared:
        decoder.metadata["expert_shared_feed_forward_length"] = shared
    if not has_experts:
        decoder.metadata |= {"expert_count": 0, "expert_used_count": 0}
        decoder.metadata["feed_forward_length"] = shared
        return _shared_mlp(decoder, shared, "")
    experts = Experts(decoder, decoder.ffn_width, "block_sparse_moe.experts")
    mixture = [experts.router("block_sparse_moe.router"), *experts.apart()]
    return mixture + (_shared_mlp(decoder, shared, "_shexp") if shared else [])


def _shared_mlp(decoder: Decoder, inner: int, suffix: str) -> list[TensorRule]:
    width = decoder.width

    def half(name: str, first: int) -> TensorRule:
        both = block_weight(f"ffn_{name}{suffix}", "shared_mlp.input_linear", 2 * inner, width)
        return both.viewed(partial(some_rows, first=first, count=inner))

    down = block_weight(f"ffn_down{suffix}", "shared_mlp.output_linear", width, inner)
    return [half("gate", 0), half("up", inner), down]


def _mamba(decoder: Decoder) -> list[TensorRule]:
    config = decoder.config
    heads = config.count("mamba_n_heads", 128)
    return mamba(
        decoder,
        "mamba",
        heads=heads,
        head_size=config.count("mamba_expand", 2) * decoder.width // heads,
        groups=config.count("mamba_n_groups", 1),
        state=config.count("mamba_d_state", 256),
        taps=config.count("mamba_d_conv", 4),
    )
