"""A tiny random model of each family, with every feature on, and what transformers makes of it.

Checkpoints and answers are kept in build/test-models, so that only the first use imports torch.
"""

import hashlib
import importlib.metadata
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from support import peer
from surefoot.store import convert_model

PROMPT_LENGTH = 150
QUERY = "Why is the sky blue?"
DOCUMENTS = [
    "The sky is blue because air scatters short waves of light more than long ones.",
    "A mountain goat keeps its footing where other animals would slip and fall.",
    "She counted 12 ships.",
]

_SUPPORT = Path(__file__).parent
CACHE = _SUPPORT.parents[1] / "build" / "test-models"
_BUILDERS = ("hf_building.py", "hf_releases.py", "hf_models.py", "hf_bert.py", "texts.py")


@dataclass(frozen=True)
class Family:
    architecture: str  # GGUF's name.
    model_class: str  # transformers' name.
    config: dict[str, Any]  # Of the text model.
    wrapper: dict[str, Any] | None = None  # The rest of a multimodal model's config.
    gives: str = "logits"  # Or "states" or "scores". See `expected`.
    gains: dict[str, float] = field(default_factory=dict)  # For weights whose names end so.
    release: tuple[str, ...] = ()  # Functions of hf_releases.py, to apply to the checkpoint.
    peer_differs: str = field(default="", repr=False)  # How llama.cpp departs from transformers.

    def varied(self, **config: Any) -> "Family":
        return replace(self, config=self.config | config)

    def folder(self) -> Path:
        """The F32 checkpoint, with a tokenizer. It is shared: copy it to change it."""
        return self._built() / "checkpoint"

    def tokens(self) -> list[int]:
        """A decoder's prompt, in which no choice of experts is close; or `DOCUMENTS[0]`."""
        return np.load(self._built() / "tokens.npy").tolist()

    def expected(self) -> np.ndarray:
        """The logits or hidden state of each of `tokens`, or each document's score for `QUERY`."""
        return np.load(self._built() / "expected.npy")

    def gguf(self, folder: Path, weight_format: str = "f32") -> Path:
        """Converts the checkpoint with Surefoot, into `folder`."""
        output = folder / f"{self._built().name}-{weight_format}.gguf"
        return convert_model(
            self.folder(), output=output, weight_format=weight_format, progress=False, vision=False
        )

    def predictions(self) -> Path:
        """A folder of what hf_predictors.py makes for it."""

        def build(draft: Path) -> None:
            from support.hf_predictors import build

            build(self, draft)

        key = digest((_SUPPORT / "hf_predictors.py").read_bytes())
        return kept(self._built() / f"predictions-{key}", build)

    def _built(self) -> Path:
        def build(draft: Path) -> None:
            from support.hf_building import build

            build(self, draft)

        sources = [(_SUPPORT / name).read_bytes() for name in _BUILDERS]
        version = importlib.metadata.version("transformers")
        key = digest(self, PROMPT_LENGTH, QUERY, DOCUMENTS, sources, version)
        return kept(CACHE / f"{self.architecture}-{key}", build)


def peer_ggufs(families: list[Family], *options: str, release: str = peer.PINNED) -> list[Path]:
    """What llama.cpp's converter writes, in F32. The files are shared, as the folders are."""
    name = f"peer-{digest(peer.converter_version(release), options)}.gguf"
    paths = {family.folder(): family.folder().with_name(name) for family in families}
    with filelock.FileLock(CACHE / "peer.lock"):
        if missing := {folder: path for folder, path in paths.items() if not path.exists()}:
            peer.convert(missing, *options, release=release)
    return [paths[family.folder()] for family in families]


def kept(folder: Path, build: Callable[[Path], None]) -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            build(draft)
            draft.rename(folder)
    return folder


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def _rope(base: float, kind: str = "default", **settings: Any) -> dict[str, Any]:
    return {"rope_type": kind, "rope_theta": base, **settings}


def _yarn(base: float, factor: float, trained: int, **settings: Any) -> dict[str, Any]:
    return _rope(base, "yarn", factor=factor, original_max_position_embeddings=trained, **settings)


def _by_layer(full: dict[str, Any]) -> dict[str, Any]:
    return {"full_attention": full, "sliding_attention": _rope(700.0)}


def _layer_types(letters: str) -> list[str]:
    return [{"s": "sliding_attention", "f": "full_attention"}[letter] for letter in letters]


def _decoder(architecture: str, model_class: str, *bases: dict[str, Any], **config: Any) -> Family:
    merged = {key: value for base in (_DECODER, *bases) for key, value in base.items()}
    return Family(architecture, model_class, merged | config)


def _wrapped(family: Family, model_class: str, **wrapper: Any) -> Family:
    return replace(family, model_class=model_class, wrapper=wrapper)


_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "rope_parameters": _rope(5000.0),
    "tie_word_embeddings": False,
}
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

_QWEN3 = _decoder("qwen3", "Qwen3ForCausalLM", _WIDE_HEADS, _TIED)
_QWEN35 = {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": _rope(
        5000.0, partial_rotary_factor=0.25, mrope_section=[3, 3, 2], mrope_interleaved=True
    ),
}
_QWEN35_VISION = _TOWER | {"num_heads": 2, "patch_size": 2, "num_position_embeddings": 4}
_GEMMA3 = _decoder(
    "gemma3",
    "Gemma3ForCausalLM",
    _GEMMA | _WINDOW,
    num_hidden_layers=6,
    query_pre_attn_scalar=32,
    rope_parameters=_by_layer(_rope(50_000.0)),
)
_GEMMA4 = replace(
    _decoder(
        "gemma4",
        "Gemma4ForCausalLM",
        _GEMMA | _WINDOW | _SOFTCAP,
        global_head_dim=64,
        vocab_size_per_layer_input=512,
        pad_token_id=0,
        rope_parameters=_by_layer(_rope(50_000.0, "proportional", partial_rotary_factor=0.25)),
    ),
    gains={"q_norm.weight": 0.25},  # Its attention has no scale of its own.
)
_GPT_OSS = _decoder(
    "gpt-oss",
    "GptOssForCausalLM",
    _WIDE_HEADS | _WINDOW,
    num_local_experts=6,
    num_experts_per_tok=2,
    # With this base the ramp ends on a whole pair, so llama.cpp's rounding changes nothing.
    rope_parameters=_yarn(172_400.0, 4.0, 128, beta_fast=32.0, beta_slow=1.0, truncate=False),
)
_PAST_THE_CLAMP = {"gate_up_proj": 2.5, "down_proj": 0.15}
_PHI3 = _decoder("phi3", "Phi3ForCausalLM", _FILLING_HEADS, original_max_position_embeddings=512)
_MISTRAL3 = _decoder("mistral3", "", _WIDE_HEADS)
_PIXTRAL = _VISION | {"model_type": "pixtral", "head_dim": 8}

FAMILIES = {
    "qwen35": replace(
        _wrapped(
            _decoder("qwen35", "", _QWEN35, _TIED),
            "Qwen3_5ForConditionalGeneration",
            vision_config=_QWEN35_VISION | {"out_hidden_size": 64},
        ),
        release=("add_token_prediction",),
    ),
    "qwen35moe": replace(
        _wrapped(
            _decoder(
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
        _wrapped(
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
    "qwen3-yarn": _QWEN3.varied(tie_word_embeddings=False, rope_parameters=_yarn(500.0, 2.0, 256)),
    "qwen3moe": _decoder(
        "qwen3moe", "Qwen3MoeForCausalLM", _WIDE_HEADS, _QWEN_EXPERTS, norm_topk_prob=True
    ),
    "gpt-oss": replace(_GPT_OSS, gains=_PAST_THE_CLAMP),
    "gpt-oss-mxfp4": replace(
        _GPT_OSS.varied(
            max_position_embeddings=2048, rope_parameters=_yarn(150_000.0, 32.0, 64, truncate=False)
        ),
        release=("pack_mxfp4",),
        peer_differs="it rounds the ends of YaRN's ramp",
    ),
    "qwen2": _decoder("qwen2", "Qwen2ForCausalLM", _FILLING_HEADS),
    "gemma3": _GEMMA3.varied(**_SOFTCAP),
    "gemma3-linear": _wrapped(
        _GEMMA3.varied(rope_parameters=_by_layer(_rope(50_000.0, "linear", factor=8.0))),
        "Gemma3ForConditionalGeneration",
        vision_config=_VISION,
        mm_tokens_per_image=4,
    ),
    "gemma2": _decoder(
        "gemma2",
        "Gemma2ForCausalLM",
        _GEMMA | _WINDOW | _SOFTCAP,
        query_pre_attn_scalar=32,
        attn_logit_softcapping=3.0,
        rope_parameters=_rope(10_000.0),  # llama.cpp's converter writes no other.
    ),
    "gemma": _decoder(
        "gemma", "GemmaForCausalLM", _GEMMA, num_key_value_heads=1, rope_parameters=_rope(10_000.0)
    ),
    "llama": _decoder(
        "llama",
        "LlamaForCausalLM",
        _WIDE_HEADS | _BIASES,
        rope_parameters=_rope(
            5000.0,
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=64,
        ),
    ),
    "mixtral": _decoder("llama", "MixtralForCausalLM", _WIDE_HEADS, num_local_experts=4),
    "mistral3": _wrapped(
        _MISTRAL3.varied(model_type="mistral", sliding_window=None),
        "Mistral3ForConditionalGeneration",
        vision_config=_PIXTRAL,
    ),
    "ministral3": _wrapped(
        _MISTRAL3.varied(
            **_TIED,
            model_type="ministral3",
            rope_parameters=_yarn(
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
        rope_parameters=_rope(
            5000.0,
            "longrope",
            partial_rotary_factor=0.75,
            original_max_position_embeddings=64,
            short_factor=[1 + pair / 16 for pair in range(12)],
            long_factor=[1.25 + pair / 2 for pair in range(12)],
        ),
    ),
    "granite": _decoder(
        "granite",
        "GraniteForCausalLM",
        _FILLING_HEADS | _BIASES | _TIED,
        embedding_multiplier=6.0,
        attention_multiplier=0.125,
        residual_multiplier=0.6,
        logits_scaling=1.5,
    ),
    "smollm3": _decoder(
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
DECODERS = [name for name, family in FAMILIES.items() if family.gives == "logits"]
