"""Rows for the families with latent attention, routing rules, short convolutions or Mamba-2.

The quick suite runs one row for each kind of block. The others are for the switches that published
configs set.
"""

from dataclasses import replace
from typing import Any

from support.hf_family import Family, decoder, rope, wrapped, yarn


def _slow(family: Family, *release: str, **changes: Any) -> Family:
    return replace(_released(family, *release), is_quick=False, **changes)


def _released(family: Family, *steps: str) -> Family:
    return replace(family, release=tuple(f"hf_decoder_releases.{step}" for step in steps))


def _without(family: Family, *keys: str) -> Family:
    return replace(family, config={k: v for k, v in family.config.items() if k not in keys})


def _kinds(letters: str, **names: str) -> list[str]:
    return [({"f": "full_attention"} | names)[letter] for letter in letters]


_FILLING_HEADS = {"hidden_size": 128}
_TIED = {"tie_word_embeddings": True}
_HALF_ROPE = {"head_dim": 32, "rope_parameters": rope(5000.0, partial_rotary_factor=0.5)}
_ROUTED = {
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 1.8,
    "n_group": 1,
    "topk_group": 1,
}
_GROUPED = _ROUTED | {
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
}
_LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 96,
    "first_k_dense_replace": 1,
    # transformers has this epsilon in the latents' norms, whatever the config says.
    "rms_norm_eps": 1e-6,
}


def _deepseek_yarn(strength: float) -> dict[str, Any]:
    ramp = {"beta_fast": 32.0, "beta_slow": 1.0}  # llama.cpp takes no others in this family.
    return yarn(5000.0, 8.0, 64, mscale=strength, mscale_all_dim=strength, **ramp)


_DEEPSEEK_V2 = decoder(
    "deepseek2",
    "DeepseekV2ForCausalLM",
    _LATENT,
    _ROUTED,
    n_shared_experts=2,
    scoring_func="softmax",
    rope_parameters=_deepseek_yarn(0.707),
)
_GLM4_MOE = decoder("glm4moe", "Glm4MoeForCausalLM", _HALF_ROPE, _ROUTED, attention_bias=True)

_LFM = _TIED | {"norm_eps": 1e-3, "num_hidden_layers": 3, "layer_types": _kinds("cfc", c="conv")}
_LFM2 = decoder("lfm2", "Lfm2ForCausalLM", _FILLING_HEADS, _LFM, block_multiple_of=32)
_LFM3 = decoder(
    "lfm3",
    "Lfm3ForCausalLM",
    _LFM,
    head_dim=32,
    sliding_window=40,
    num_hidden_layers=4,
    layer_types=_kinds("cfsc", c="conv", s="sliding_attention"),
    rope_parameters={
        "full_attention": rope(50_000.0, "proportional", partial_rotary_factor=0.5),
        "sliding_attention": rope(700.0),
    },
)

_GRANITE = _FILLING_HEADS | _TIED
_GRANITE |= {
    "embedding_multiplier": 6.0,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
}
_GRANITE_HYBRID = decoder(
    "granitehybrid",
    "GraniteMoeHybridForCausalLM",
    _GRANITE,
    num_hidden_layers=3,
    layer_types=_kinds("mfm", m="linear_attention"),
    position_embedding_type="nope",
    shared_intermediate_size=64,
    mamba_n_heads=8,
    mamba_d_head=32,
    mamba_d_state=32,
    mamba_chunk_size=32,
)
_NO_EXPERTS = {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 96}


def _nemotron(architecture: str, letters: str, **config: Any) -> Family:
    family = decoder(
        architecture,
        "NemotronHForCausalLM",
        head_dim=32,
        layers_block_type=_kinds(letters, m="linear_attention", d="mlp", e="moe"),
        layer_norm_epsilon=1e-3,
        norm_eps=1e-3,  # The releases have both.
        mamba_num_heads=6,
        mamba_head_dim=32,
        n_groups=2,
        ssm_state_size=64,
        chunk_size=32,
    )
    # A square doubles each relative error, so smaller results keep those as in other families.
    family = replace(family.varied(**config), gains={"down_proj.weight": 0.4, "down_proj": 0.4})
    return _without(family, "num_hidden_layers", "rms_norm_eps", "rope_parameters")


_NEMOTRON_MOE = _nemotron(
    "nemotron_h_moe", "mefme", **_ROUTED, moe_shared_expert_intermediate_size=96
)

ROWS = {
    "glm4-moe-lite": _slow(
        decoder(
            "deepseek2",
            "Glm4MoeLiteForCausalLM",
            _LATENT,
            _ROUTED,
            num_attention_heads=5,
            num_key_value_heads=5,
            num_nextn_predict_layers=1,
        ),
        "add_trailing_prediction",
    ),
    "deepseek-v3": decoder(
        "deepseek2",
        "DeepseekV3ForCausalLM",
        _LATENT,
        _GROUPED,
        scoring_func="sigmoid",
        rope_parameters=_deepseek_yarn(1.0),
    ),
    "deepseek-v2": _slow(
        _DEEPSEEK_V2.varied(**_GROUPED, topk_method="group_limited_greedy"),
        peer_differs="it ranks a group by its best two experts, and not by its best",
    ),
    "deepseek-v2-lite": _slow(_DEEPSEEK_V2.varied(q_lora_rank=None)),
    "glm4": _slow(decoder("glm4", "Glm4ForCausalLM", _HALF_ROPE)),
    "glm4moe": _slow(_GLM4_MOE.varied(use_qk_norm=True), "add_trailing_prediction"),
    "glm4moe-air": _slow(_GLM4_MOE.varied(num_nextn_predict_layers=0)),
    "lfm2": _slow(_without(_LFM2, "rms_norm_eps")),
    "lfm2moe": _slow(
        _without(
            decoder(
                "lfm2moe",
                "Lfm2MoeForCausalLM",
                _FILLING_HEADS,
                _LFM,
                num_dense_layers=1,
                num_experts=6,
                num_experts_per_tok=2,
                moe_intermediate_size=32,
            ),
            "rms_norm_eps",
        )
    ),
    "lfm3": _without(_LFM3, "rms_norm_eps"),
    "lfm3-plain-norms": _slow(_without(_LFM3, "rms_norm_eps").varied(use_sandwich_norm=False)),
    "muse-glimmer": _slow(
        wrapped(
            decoder(
                "muse-glimmer",
                "",
                head_dim=32,
                num_hidden_layers=3,
                sliding_window=40,
                qk_scale_factor=1.7,
                output_multiplier=1.5,
                final_logit_softcapping=4.0,
            ),
            "MuseGlimmerForConditionalGeneration",
            vision_config={
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
            },
            out_hidden_size=64,
            projector_hidden_size=16,
            image_token_id=1,
            video_token_id=2,
        )
    ),
    "qwen3next": _slow(
        decoder(
            "qwen3next",
            "Qwen3NextForCausalLM",
            num_hidden_layers=4,
            head_dim=64,
            linear_num_key_heads=2,
            linear_num_value_heads=6,
            linear_key_head_dim=32,
            linear_value_head_dim=32,
            num_experts=6,
            num_experts_per_tok=2,
            moe_intermediate_size=32,
            shared_expert_intermediate_size=96,
            rope_parameters=rope(5000.0, partial_rotary_factor=0.25),
        ),
        "add_qwen_prediction",
    ),
    "granitemoe": _slow(decoder("granitemoe", "GraniteMoeForCausalLM", _GRANITE)),
    "granitemoe-shared": _slow(
        decoder("granitemoe", "GraniteMoeSharedForCausalLM", _GRANITE, shared_intermediate_size=64)
    ),
    "granitehybrid": _slow(_GRANITE_HYBRID, "name_layers_as_granite"),
    "granitehybrid-dense": _slow(_GRANITE_HYBRID.varied(**_NO_EXPERTS), "name_layers_as_granite"),
    "granite-4": _slow(
        _GRANITE_HYBRID.varied(
            **_NO_EXPERTS, layer_types=_kinds("fff"), position_embedding_type="rope"
        ),
        "name_layers_as_granite",
        architecture="granite",
    ),
    "nemotron-h": _slow(
        _nemotron("nemotron_h", "mdfmd", mamba_head_dim=80, mamba_num_heads=4),
        "name_layers_as_nemotron",
    ),
    "nemotron-h-moe": _slow(_NEMOTRON_MOE, "name_layers_as_nemotron"),
    "nemotron-h-latent": _NEMOTRON_MOE.varied(moe_latent_size=32, moe_intermediate_size=64),
}
