"""The text models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL: Qwen's, with a position on three axes."""

from dataclasses import replace

from surefoot.convert.architectures import qwen
from surefoot.convert.architectures.rope import rope_settings, sections
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout

_QWEN2_VL = {
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
    "max_window_layers": 80,
}
_QWEN3_VL = {"max_position_embeddings": 128_000, "rope_theta": 500_000.0}
_QWEN3_VL_MOE = _QWEN3_VL | {"num_key_value_heads": 16, "num_experts_per_tok": 4}


def describe_qwen2_vl(config: Document) -> ModelLayout:
    layout = qwen.describe_qwen2(config.with_defaults(_QWEN2_VL))
    metadata = layout.metadata | sections(rope_settings(config), [16, 24, 24])
    return replace(layout, architecture="qwen2vl", metadata=metadata)


def describe_qwen3_vl(config: Document) -> ModelLayout:
    layout = qwen.describe_qwen3(config.with_defaults(_QWEN3_VL | {"num_key_value_heads": 32}))
    return _with_deepstack("qwen3vl", layout, config)


def describe_qwen3_vl_moe(config: Document) -> ModelLayout:
    # Its router always scales the chosen experts' weights to a sum of one.
    config = Document(config.origin, config.fields | {"norm_topk_prob": True})
    layout = qwen.describe_qwen3_moe(config.with_defaults(_QWEN3_VL_MOE), may_be_transposed=True)
    return _with_deepstack("qwen3vlmoe", layout, config)


def deepstack_layers(vision: Document) -> list[int]:
    """The tower's layers whose outputs are added after the text model's first layers."""
    key = "deepstack_visual_indexes"
    vision = vision.with_defaults({key: [8, 16, 24]})
    return vision.counts(key, len(vision.optional(key, list) or []), [], least=0)


def _with_deepstack(architecture: str, layout: ModelLayout, config: Document) -> ModelLayout:
    metadata = layout.metadata | sections(rope_settings(config), [24, 20, 20])
    vision = config.optional("vision_config", dict)
    layers = [] if vision is None else deepstack_layers(config.section("vision_config"))
    metadata["n_deepstack_layers"] = len(layers)
    return replace(layout, architecture=architecture, metadata=metadata)
