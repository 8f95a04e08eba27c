"""A few layers of a published model for each family that has a kind of block or routing of its own.

The vocabulary shrinks with the layers, so that the output matrix keeps its share of what a token
reads. Models with experts have an output of their own, so that tokens differ in their experts.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import random_models
from random_models import Design, Tensor

Tensors = Iterable[Tensor]


def _matrix(name: str, *shape: int) -> Tensor:
    return Tensor(f"{name}.weight", shape)


def _floats(name: str, *shape: int, mean: float = 0.0, deviation: float = 0.02) -> Tensor:
    return Tensor(name, shape, mean, deviation, is_quantized=False)


def _norm(name: str, *shape: int) -> Tensor:
    return _floats(f"{name}.weight", *shape, mean=1.0, deviation=0.0)


@dataclass
class _Parts:
    """Each method gives a block's tensors, and records its sizes."""

    width: int
    settings: dict[str, Any] = field(default_factory=dict)

    def norms(self, *names: str) -> list[Tensor]:
        return [_norm(name, self.width) for name in ("attn_norm", *names)]

    def attention(
        self, heads: int, kv_heads: int, size: int, *, has_norms: bool = False, queries: int = 1
    ) -> list[Tensor]:
        self.settings |= {
            "attention.head_count": heads,
            "attention.head_count_kv": kv_heads,
            "attention.key_length": size,
            "attention.value_length": size,
        }
        return [
            _matrix("attn_q", queries * heads * size, self.width),
            *(_matrix(f"attn_{x}", kv_heads * size, self.width) for x in "kv"),
            _matrix("attn_output", self.width, heads * size),
            *(_norm(f"attn_{x}_norm", size) for x in "qk" if has_norms),
        ]

    def mlp(self, inner: int, *count: int, suffix: str = "", is_gated: bool = True) -> list[Tensor]:
        self.settings.setdefault("feed_forward_length", inner)
        inputs = ("gate", "up") if is_gated else ("up",)
        return [
            *(_matrix(f"ffn_{name}{suffix}", *count, inner, self.width) for name in inputs),
            _matrix(f"ffn_down{suffix}", *count, self.width, inner),
        ]

    def experts(
        self, count: int, used: int, inner: int, shared: int = 0, *, is_gated: bool = True
    ) -> list[Tensor]:
        self.settings |= {
            "expert_count": count,
            "expert_used_count": used,
            "expert_feed_forward_length": inner,
        }
        tensors = [_floats("ffn_gate_inp.weight", count, self.width)]
        tensors += self.mlp(inner, count, suffix="_exps", is_gated=is_gated)
        if shared:
            self.settings |= {"expert_shared_count": 1, "expert_shared_feed_forward_length": shared}
            tensors += self.mlp(shared, suffix="_shexp", is_gated=is_gated)
        return tensors

    def sigmoid_routing(self) -> list[Tensor]:
        self.settings |= {"expert_gating_func": 2, "expert_weights_norm": True}
        return [_floats("exp_probs_b.bias", self.settings["expert_count"], deviation=0.001)]

    def convolution(self, taps: int) -> list[Tensor]:
        self.settings["shortconv.l_cache"] = taps
        return [
            _matrix("shortconv.in_proj", 3 * self.width, self.width),
            _floats("shortconv.conv.weight", self.width, taps, deviation=0.3),
            _matrix("shortconv.out_proj", self.width, self.width),
        ]

    def state(self, heads: int, size: int, groups: int) -> list[Tensor]:
        """What Mamba-2 and the gated delta rule share. All these models have keys of 128."""
        self.settings |= {
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": groups,
            "ssm.time_step_rank": heads,
            "ssm.inner_size": heads * size,
        }
        return [
            _floats("ssm_conv1d.weight", heads * size + 256 * groups, 4, deviation=0.3),
            _floats("ssm_dt.bias", heads, mean=-3.0, deviation=1.0),
            _matrix("ssm_out", self.width, heads * size),
        ]

    def mamba(self, heads: int, size: int, groups: int) -> list[Tensor]:
        inner = heads * size
        return [
            *self.state(heads, size, groups),
            _matrix("ssm_in", 2 * inner + 256 * groups + heads, self.width),
            _floats("ssm_conv1d.bias", inner + 256 * groups),
            _floats("ssm_a", heads, 1, mean=-1.0, deviation=0.1),
            _floats("ssm_d", heads, 1, mean=1.0),
            _norm("ssm_norm", groups, inner // groups),
        ]

    def attend_only_in(self, pattern: str, letters: str) -> None:
        kv_heads = self.settings["attention.head_count_kv"]
        self.settings["attention.head_count_kv"] = [kv_heads * (x in letters) for x in pattern]

    def design(
        self, architecture: str, pattern: str, kinds: dict[str, Tensors], tokens: int, **more: Any
    ) -> Design:
        """`pattern` has a letter for each layer, and `kinds` each letter's tensors."""
        usual = {
            "block_count": len(pattern),
            "context_length": 8192,
            "embedding_length": self.width,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": 500000.0,
        }

        def layer(index: int) -> Iterator[Tensor]:
            return iter(kinds[pattern[index]])

        more.setdefault("is_tied", "expert_count" not in self.settings)
        return Design(architecture, usual | self.settings, layer, tokens, **more)


def _glm_flash() -> Design:
    """3 of GLM-4.7-Flash's 47 layers."""
    parts, heads = _Parts(2048), 20
    attention = [
        *parts.norms("ffn_norm"),
        _matrix("attn_q_a", 768, 2048),
        _norm("attn_q_a_norm", 768),
        _matrix("attn_q_b", heads * 256, 768),
        _matrix("attn_kv_a_mqa", 576, 2048),
        _norm("attn_kv_a_norm", 512),
        _matrix("attn_k_b", heads, 512, 192),
        _matrix("attn_v_b", heads, 256, 512),
        _matrix("attn_output", 2048, heads * 256),
    ]
    parts.settings |= {
        "attention.head_count": heads,
        "attention.head_count_kv": 1,
        "attention.q_lora_rank": 768,
        "attention.kv_lora_rank": 512,
        "attention.key_length": 576,
        "attention.value_length": 512,
        "attention.key_length_mla": 256,
        "attention.value_length_mla": 256,
        "rope.dimension_count": 64,
    }
    layer = attention + parts.experts(64, 4, 1536, 1536) + parts.sigmoid_routing()
    return parts.design("deepseek2", "eee", {"e": layer}, 9984)


def _glm4() -> Design:
    """4 of GLM-4-9B's 40 layers."""
    parts = _Parts(4096, {"feed_forward_length": 13696, "rope.dimension_count": 64})
    layer = [
        *parts.norms("ffn_norm", "post_attention_norm", "post_ffw_norm"),
        *parts.attention(32, 2, 128),
        _matrix("ffn_up", 2 * 13696, 4096),
        _matrix("ffn_down", 4096, 13696),
    ]
    return parts.design("glm4", "aaaa", {"a": layer}, 15104, is_tied=False)


def _glm_air() -> Design:
    """2 of GLM-4.5-Air's 46 layers."""
    parts = _Parts(4096, {"rope.dimension_count": 64})
    layer = parts.norms("post_attention_norm") + parts.attention(96, 8, 128)
    layer += parts.experts(128, 8, 1408, 1408) + parts.sigmoid_routing()
    return parts.design("glm4moe", "ee", {"e": layer}, 6656)


def _lfm2(
    architecture: str, pattern: str, rest: Callable[[_Parts], Tensors], tokens: int
) -> Design:
    parts = _Parts(2048)
    common = [*parts.norms("ffn_norm"), *rest(parts)]
    attention = parts.attention(32, 8, 64, has_norms=True)
    kinds: dict[str, Tensors] = {"c": common + parts.convolution(3), "a": common + attention}
    parts.attend_only_in(pattern, "a")
    return parts.design(architecture, pattern, kinds, tokens, final_norm="token_embd_norm")


def _lfm3() -> Design:
    """12 of LFM3-1.7B's 24 layers."""
    parts, pattern = _Parts(2048), "ccacwcacwcac"
    common = parts.norms("ffn_norm", "post_attention_norm", "post_ffw_norm") + parts.mlp(7680)
    attention = [*parts.attention(16, 4, 128, has_norms=True), _matrix("attn_gate", 16, 2048)]
    kinds: dict[str, Tensors] = dict.fromkeys("aw", common + attention)
    kinds["c"] = common + parts.convolution(7)
    parts.attend_only_in(pattern, "aw")
    parts.settings |= {
        "attention.sliding_window": 256,
        "attention.sliding_window_pattern": [letter == "w" for letter in pattern],
        "rope.freq_base_swa": 10000.0,
    }
    others = (_norm("rope_freqs", 64),)
    return parts.design("lfm3", pattern, kinds, 49152, others=others, quantized_as="lfm2")


def _muse() -> Design:
    """4 of Muse Glimmer's 52 layers."""
    settings = {"attention.sliding_window": 2048, "logit_scale": 0.2}
    parts = _Parts(6656, settings | {"final_logit_softcapping": 20.0})
    layer = parts.norms("ffn_norm", "post_attention_norm", "post_ffw_norm") + parts.mlp(19968)
    layer += [*parts.attention(32, 2, 128, has_norms=True), _matrix("attn_gate", 4096, 6656)]
    kinds: dict[str, Tensors] = {"a": layer}
    return parts.design("muse-glimmer", "aaaa", kinds, 15616, is_tied=False, quantized_as="llama")


def _qwen3_next() -> Design:
    """3 of Qwen3-Next's 48 layers, with attention in one of three instead of one of four."""
    parts = _Parts(2048, {"full_attention_interval": 3, "rope.dimension_count": 64})
    common = parts.norms("post_attention_norm") + parts.experts(512, 10, 512, 512)
    common.append(_floats("ffn_gate_inp_shexp.weight", 2048))
    delta = [
        *parts.state(32, 128, 16),
        _matrix("attn_qkv", 8192, 2048),
        _matrix("attn_gate", 4096, 2048),
        _matrix("ssm_ba", 64, 2048),
        _floats("ssm_a", 32, mean=-1.0, deviation=0.1),
        _norm("ssm_norm", 128),
    ]
    attention = parts.attention(16, 2, 256, has_norms=True, queries=2)
    return parts.design("qwen3next", "dda", {"d": common + delta, "a": common + attention}, 9472)


def _granite_moe() -> Design:
    """Granite 3.1 1B-A400M."""
    parts = _Parts(1024, {"logit_scale": 6.0, "residual_scale": 0.22})
    layer = parts.norms("ffn_norm") + parts.attention(16, 8, 64) + parts.experts(32, 8, 512)
    return parts.design("granitemoe", "e" * 24, {"e": layer}, 49152)


def _granite_hybrid() -> Design:
    """10 of Granite 4.0 H Micro's 40 layers."""
    parts, pattern = _Parts(2048, {"rope.scaling.finetuned": False}), "mmmmmammmm"
    common = parts.norms("ffn_norm") + parts.mlp(8192)
    mamba, attention = parts.mamba(64, 64, 1), parts.attention(32, 8, 64)
    parts.attend_only_in(pattern, "a")
    kinds: dict[str, Tensors] = {"m": common + mamba, "a": common + attention}
    return parts.design("granitehybrid", pattern, kinds, 25088)


def _nemotron(parts: _Parts, pattern: str, blocks: dict[str, list[Tensor]], tokens: int) -> Design:
    inner = parts.settings["feed_forward_length"]
    parts.attend_only_in(pattern, "a")
    parts.settings |= {
        "feed_forward_length": [inner * (letter == "f") for letter in pattern],
        "attention.layer_norm_epsilon": 1e-5,
    }
    kinds: dict[str, Tensors] = {x: parts.norms() + block for x, block in blocks.items()}
    architecture = "nemotron_h_moe" if "expert_count" in parts.settings else "nemotron_h"
    return parts.design(architecture, pattern, kinds, tokens, is_tied=False)


def _nemotron_dense() -> Design:
    """7 of Nemotron Nano 9B v2's 56 layers."""
    parts = _Parts(4480)
    blocks = {"m": parts.mamba(128, 80, 8), "a": parts.attention(40, 8, 128)}
    return _nemotron(parts, "mfmafmf", blocks | {"f": parts.mlp(15680, is_gated=False)}, 16384)


def _nemotron_moe() -> Design:
    """6 of Nemotron 3 Nano's 52 layers."""
    parts = _Parts(2688)
    blocks = {"m": parts.mamba(64, 64, 8), "a": parts.attention(32, 2, 128)}
    experts = parts.experts(128, 6, 1856, 3712, is_gated=False) + parts.sigmoid_routing()
    return _nemotron(parts, "mfmafm", blocks | {"f": experts}, 15104)


DESIGNS = random_models.DESIGNS | {
    "deepseek2": _glm_flash(),
    "glm4": _glm4(),
    "glm4moe": _glm_air(),
    # LFM2-1.2B, and 4 of LFM2-8B-A1B's 24 layers.
    "lfm2": _lfm2("lfm2", "ccaccaccacacacac", lambda parts: parts.mlp(8192), 49152),
    "lfm2moe": _lfm2(
        "lfm2moe", "ccac", lambda parts: parts.experts(32, 4, 1792) + parts.sigmoid_routing(), 11008
    ),
    "lfm3": _lfm3(),
    "muse-glimmer": _muse(),
    "qwen3next": _qwen3_next(),
    "granitemoe": _granite_moe(),
    "granitehybrid": _granite_hybrid(),
    "nemotron_h": _nemotron_dense(),
    "nemotron_h_moe": _nemotron_moe(),
}
