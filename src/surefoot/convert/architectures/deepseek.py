"""DeepSeek V2 and V3, and GLM-4.7-Flash: latent attention, and experts beside a shared one."""

from functools import partial

from gguf import ExpertGatingFuncType

from surefoot.convert.architectures.decoder import Decoder, block_weight
from surefoot.convert.architectures.predictor import with_trailing_predictor
from surefoot.convert.architectures.rope import (
    UNSCALED,
    Rope,
    describe_rope,
    linear,
    rope_settings,
    yarn,
)
from surefoot.convert.architectures.routing import (
    add_groups,
    dense_layers,
    routed_and_shared,
    sigmoid_router,
)
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule
from surefoot.convert.tensors import rows_of_each, transposed

_V2 = {
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_shared_experts": 2,
    "max_position_embeddings": 2048,
}
_V3 = _V2 | {
    "n_shared_experts": 1,
    "max_position_embeddings": 4096,
    "first_k_dense_replace": 3,
    "n_group": 8,
    "topk_group": 4,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "num_experts_per_tok": 8,
}
_GLM = _V3 | {
    "q_lora_rank": 768,
    "qk_nope_head_dim": 192,
    "v_head_dim": 256,
    "max_position_embeddings": 202_752,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
    "routed_scaling_factor": 1.8,
    "num_experts_per_tok": 4,
    "rms_norm_eps": 1e-5,
}
_LARGEST_SIZE = 2**31 - 1  # Two of them are added, and GGUF holds the sum in 32 bits.


def describe_deepseek_v2(config: Document) -> ModelLayout:
    decoder = Decoder(config, _V2)
    config.require("scoring_func", "softmax")
    config.require("topk_method", "greedy", "group_limited_greedy")
    config.require("norm_topk_prob", False)
    experts, matrices = routed_and_shared(decoder)
    if config.fields.get("topk_method") == "group_limited_greedy":
        add_groups(decoder, experts)
    else:
        decoder.metadata |= {"expert_group_count": 1, "expert_group_used_count": 1}
    decoder.metadata |= {
        "expert_gating_func": int(ExpertGatingFuncType.SOFTMAX),
        "expert_weights_scale": config.number("routed_scaling_factor", 1),
    }
    return _layout(decoder, [experts.router(), *matrices])


def describe_deepseek_v3(config: Document) -> ModelLayout:
    return _sigmoid_layout(Decoder(config, _V3))


def describe_glm4_moe_lite(config: Document) -> ModelLayout:
    return _sigmoid_layout(Decoder(config, _GLM))


def _sigmoid_layout(decoder: Decoder) -> ModelLayout:
    experts, matrices = routed_and_shared(decoder)
    return _layout(decoder, sigmoid_router(decoder, experts) + matrices)


def _layout(decoder: Decoder, mixture: list[TensorRule]) -> ModelLayout:
    config = decoder.config
    config.require("rope_interleave", True)
    attention, dense_count = _latent_attention(decoder), dense_layers(decoder)
    dense, sparse = (decoder.block(attention, each) for each in (decoder.feed_forward(), mixture))
    scalings = {**UNSCALED, "linear": linear, "yarn": _yarn_in_scores}
    rope = describe_rope(rope_settings(config), config.count("qk_rope_head_dim"), scalings)
    layout = decoder.layout("deepseek2", rope, lambda i: dense if i < dense_count else sparse)
    return with_trailing_predictor(layout, decoder, sparse)


def _yarn_in_scores(rope: Rope) -> None:
    """Here YaRN's gain may scale whole scores, and then readers leave it out of the rotation."""
    settings = rope.settings
    settings.require("attention_factor", None)
    yarn(rope)
    if settings.fields.get("mscale_all_dim"):
        strength = settings.number("mscale_all_dim")
        Document(settings.origin, {"mscale": settings.number("mscale")}).require("mscale", strength)
        rope.metadata.pop("rope.scaling.attn_factor", None)
        rope.metadata["rope.scaling.yarn_log_multiplier"] = 0.1 * strength


def _latent_attention(decoder: Decoder) -> list[TensorRule]:
    config, width, heads = decoder.config, decoder.width, decoder.heads
    keys = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    latent, plain, rotated, value = (config.count(key, most=_LARGEST_SIZE) for key in keys)
    rank = config.count("q_lora_rank", 0, least=0)
    decoder.metadata |= {
        "attention.head_count_kv": 1,
        "attention.q_lora_rank": rank,
        "attention.kv_lora_rank": latent,
        "attention.key_length": latent + rotated,
        "attention.value_length": latent,
        "attention.key_length_mla": plain + rotated,
        "attention.value_length_mla": value,
    }

    def matrix(target: str, source: str, *shape: int) -> TensorRule:
        return block_weight(f"attn_{target}", f"self_attn.{source}", *shape)

    def expansion(target: str, first: int, count: int) -> TensorRule:
        both = matrix(target, "kv_b_proj", heads * (plain + value), latent)
        return both.viewed(partial(rows_of_each, items=heads, first=first, count=count))

    queries = [matrix("q", "q_proj", heads * (plain + rotated), width)]
    if rank:
        queries = [
            matrix("q_a", "q_a_proj", rank, width),
            matrix("q_a_norm", "q_a_layernorm", rank),
            matrix("q_b", "q_b_proj", heads * (plain + rotated), rank),
        ]
    return [
        *queries,
        matrix("kv_a_mqa", "kv_a_proj_with_mqa", latent + rotated, width),
        matrix("kv_a_norm", "kv_a_layernorm", latent),
        expansion("k_b", 0, plain).viewed(transposed),
        expansion("v_b", plain, value),
        matrix("output", "o_proj", width, heads * value),
    ]
