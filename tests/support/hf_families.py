"""A row for each family, with every feature on."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock

from support import hf_decoders, hf_encoders, peer
from support.hf_family import CACHE, Family, decoder, digest, rope, wrapped, yarn
from support.sizes import full


def cases(names: Iterable[str]) -> list[Any]:
    """Rows as a test's parameters, with the marks that keep some out of the quick suite."""
    return [name if FAMILIES[name].is_quick else full(name) for name in names]


def peer_ggufs(families: list[Family], *options: str, release: str = peer.PINNED) -> list[Path]:
    """What llama.cpp's converter writes, in F32. The files are shared, as the folders are."""
    name = f"peer-{digest(peer.converter_version(release), options)}.gguf"
    paths = {family.folder(): family.folder().with_name(name) for family in families}
    with filelock.FileLock(CACHE / "peer.lock"):
        if missing := {folder: path for folder, path in paths.items() if not path.exists()}:
            peer.convert(missing, *options, release=release)
    return [paths[family.folder()] for family in families]


def _by_layer(full: dict[str, Any]) -> dict[str, Any]:
    return {"full_attention": full, "sliding_attention": rope(700.0)}


def _layer_types(letters: str) -> list[str]:
    return [{"s": "sliding_attention", "f": "full_attention"}[letter] for letter in letters]


# Where a family allows it, the heads are together wider than the model. Elsewhere they fill it.
_WIDE_HEADS = {"head_dim": 32}
_FILLING_HEADS = {"hidden_size": 128}
_BIASES = {"attention_bias": True, "mlp_bias": True}
_TIED = {"tie_word_embeddings": True}
_WINDOW = {"sliding_window": 40}
_GEMMA = _WIDE_HEADS | _TIED
_SOFTCAP = {"final_logit_softcapping": 4.0}
_QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "layer_norm_eps": 1e-3,
}
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
_VISION = _TOWER | {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}

_QWEN3 = decoder("qwen3", "Qwen3ForCausalLM", _WIDE_HEADS, _TIED)
_QWEN35 = {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": rope(
        5000.0, partial_rotary_factor=0.25, mrope_section=[3, 3, 2], mrope_interleaved=True
    ),
}
_QWEN35_VISION = _TOWER | {"num_heads": 2, "patch_size": 2, "num_position_embeddings": 4}
_GEMMA3 = decoder(
    "gemma3",
    "Gemma3ForCausalLM",
    _GEMMA | _WINDOW,
    num_hidden_layers=6,
    query_pre_attn_scalar=32,
    rope_parameters=_by_layer(rope(50_000.0)),
)
_GEMMA4 = replace(
    decoder(
        "gemma4",
        "Gemma4ForCausalLM",
        _GEMMA | _WINDOW | _SOFTCAP,
        global_head_dim=64,
        vocab_size_per_layer_input=512,
        pad_token_id=0,
        rope_parameters=_by_layer(rope(50_000.0, "proportional", partial_rotary_factor=0.25)),
    ),
    gains={"q_norm.weight": 0.25},  # Its attention has no scale of its own.
)
_GPT_OSS = decoder(
    "gpt-oss",
    "GptOssForCausalLM",
    _WIDE_HEADS | _WINDOW,
    num_local_experts=6,
    num_experts_per_tok=2,
    # With this base the ramp ends on a whole pair, so llama.cpp's rounding changes nothing.
    rope_parameters=yarn(172_400.0, 4.0, 128, beta_fast=32.0, beta_slow=1.0, truncate=False),
)
_PAST_THE_CLAMP = {"gate_up_proj": 2.5, "down_proj": 0.15}
_PHI3 = decoder("phi3", "Phi3ForCausalLM", _FILLING_HEADS, original_max_position_embeddings=512)
_MISTRAL3 = decoder("mistral3", "", _WIDE_HEADS)
_PIXTRAL = _VISION | {"model_type": "pixtral", "head_dim": 8}

FAMILIES = {
    "qwen35": replace(
        wrapped(
            decoder("qwen35", "", _QWEN35, _TIED),
            "Qwen3_5ForConditionalGeneration",
            vision_config=_QWEN35_VISION | {"out_hidden_size": 64},
        ),
        release=("add_token_prediction",),
    ),
    "qwen35moe": replace(
        wrapped(
            decoder(
                "qwen35moe",
                "",
                _QWEN35,
                _QWEN_EXPERTS,
                shared_expert_intermediate_size=96,
                intermediate_size=None,
            ),
            "Qwen3_5MoeForConditionalGeneration",
            vision_config=_QWEN35_VISION | {"out_hidden_size": 64},
        ),
        release=("fuse_experts", "add_token_prediction"),
    ),
    "gemma4": replace(
        wrapped(
            _GEMMA4.varied(
                num_hidden_layers=5,
                layer_types=_layer_types("ssfsf"),
                num_kv_shared_layers=2,
                use_double_wide_mlp=True,
                hidden_size_per_layer_input=32,
            ),
            "Gemma4ForConditionalGeneration",
            vision_config=_TOWER | {"head_dim": 8, "patch_size": 2, "position_embedding_size": 4},
            audio_config=_TOWER | {"output_proj_dims": 16},
        ),
        release=("add_unused_keys",),
    ),
    "gemma4-moe": _GEMMA4.varied(
        layer_types=_layer_types("sf"),
        hidden_size_per_layer_input=0,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        enable_moe_block=True,
        num_experts=6,
        top_k_experts=2,
        moe_intermediate_size=32,
    ),
    "qwen3": _QWEN3,
    "qwen3-yarn": _QWEN3.varied(tie_word_embeddings=False, rope_parameters=yarn(500.0, 2.0, 256)),
    "qwen3moe": decoder(
        "qwen3moe", "Qwen3MoeForCausalLM", _WIDE_HEADS, _QWEN_EXPERTS, norm_topk_prob=True
    ),
    "gpt-oss": replace(_GPT_OSS, gains=_PAST_THE_CLAMP),
    "gpt-oss-mxfp4": replace(
        _GPT_OSS.varied(
            max_position_embeddings=2048, rope_parameters=yarn(150_000.0, 32.0, 64, truncate=False)
        ),
        release=("pack_mxfp4",),
        peer_differs="it rounds the ends of YaRN's ramp",
    ),
    "qwen2": decoder("qwen2", "Qwen2ForCausalLM", _FILLING_HEADS),
    "gemma3": _GEMMA3.varied(**_SOFTCAP),
    "gemma3-linear": wrapped(
        _GEMMA3.varied(rope_parameters=_by_layer(rope(50_000.0, "linear", factor=8.0))),
        "Gemma3ForConditionalGeneration",
        vision_config=_VISION,
        mm_tokens_per_image=4,
    ),
    "gemma2": decoder(
        "gemma2",
        "Gemma2ForCausalLM",
        _GEMMA | _WINDOW | _SOFTCAP,
        query_pre_attn_scalar=32,
        attn_logit_softcapping=3.0,
        rope_parameters=rope(10_000.0),  # llama.cpp's converter writes no other.
    ),
    "gemma": decoder(
        "gemma", "GemmaForCausalLM", _GEMMA, num_key_value_heads=1, rope_parameters=rope(10_000.0)
    ),
    "llama": decoder(
        "llama",
        "LlamaForCausalLM",
        _WIDE_HEADS | _BIASES,
        rope_parameters=rope(
            5000.0,
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=64,
        ),
    ),
    "mixtral": decoder("llama", "MixtralForCausalLM", _WIDE_HEADS, num_local_experts=4),
    "mistral3": wrapped(
        _MISTRAL3.varied(model_type="mistral", sliding_window=None),
        "Mistral3ForConditionalGeneration",
        vision_config=_PIXTRAL,
    ),
    "ministral3": wrapped(
        _MISTRAL3.varied(
            **_TIED,
            model_type="ministral3",
            rope_parameters=yarn(
                5000.0,
                8.0,
                64,
                beta_fast=4.0,
                beta_slow=0.5,
                mscale=1.0,
                mscale_all_dim=1.0,
                llama_4_scaling_beta=0.4,
            ),
        ),
        "Mistral3ForConditionalGeneration",
        vision_config=_PIXTRAL,
    ),
    "phi3": _PHI3,
    "phi3-window": replace(_PHI3.varied(**_WINDOW), peer_differs="it ignores the window"),
    # The prompt is longer than the original context, so the long factors apply to all of it.
    "phi3-longrope": _PHI3.varied(
        **_TIED,
        original_max_position_embeddings=64,
        rope_parameters=rope(
            5000.0,
            "longrope",
            partial_rotary_factor=0.75,
            original_max_position_embeddings=64,
            short_factor=[1 + pair / 16 for pair in range(12)],
            long_factor=[1.25 + pair / 2 for pair in range(12)],
        ),
    ),
    "granite": decoder(
        "granite",
        "GraniteForCausalLM",
        _FILLING_HEADS | _BIASES | _TIED,
        embedding_multiplier=6.0,
        attention_multiplier=0.125,
        residual_multiplier=0.6,
        logits_scaling=1.5,
    ),
    "smollm3": decoder(
        "smollm3", "SmolLM3ForCausalLM", _FILLING_HEADS | _TIED, num_hidden_layers=5
    ),
    "gpt2": Family(
        "gpt2",
        "GPT2LMHeadModel",
        {"n_embd": 64, "n_head": 2, "n_layer": 2, "n_positions": 256, "n_ctx": 256}
        | {"layer_norm_epsilon": 1e-3},
    ),
    "nomic-bert": Family(
        "nomic-bert",
        "NomicBertModel",
        _ENCODER,
        gives="states",
        release=("add_nomic_settings",),
    ),
    "bert-reranker": Family(
        "bert",
        "BertForSequenceClassification",
        _ENCODER | {"num_labels": 1},
        gives="scores",
        peer_differs="it has no token types, and its converter drops the pooler",
    ),
}
FAMILIES |= hf_decoders.ROWS | hf_encoders.ROWS
DECODERS = [name for name, family in FAMILIES.items() if family.gives == "logits"]
