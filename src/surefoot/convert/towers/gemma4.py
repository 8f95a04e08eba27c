"""Gemma 4's tower, and the unified models' embedder of patches, which has no layers."""

import json
from dataclasses import replace

import numpy as np

from surefoot.convert.architectures import text_config
from surefoot.convert.layout import ModelLayout, TensorRule, weight, with_biases
from surefoot.convert.tensors import (
    Indices,
    Tensor,
    mapped,
    picked_rows,
    rearranged,
    swapped_order,
)
from surefoot.convert.towers.encoder import Encoder, unquantized
from surefoot.convert.towers.settings import UNCHANGED, Settings
from surefoot.errors import UnsupportedModelError

_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 16,
    "num_attention_heads": 12,
    "num_key_value_heads": 12,
    "head_dim": 64,
    "patch_size": 16,
}
_POOLING = 3  # Readers assume it.
_NOMINAL_SIDE = 224  # Readers want a size, even of towers that have none.
_BOUNDS = ("input_min", "input_max", "output_min", "output_max")


def describe_gemma4(settings: Settings) -> ModelLayout:
    encoder = Encoder.of(settings, _DEFAULTS, "encoder.layers")
    config, width, patch = encoder.config, encoder.width, encoder.patch
    head_size = width // encoder.heads
    config.require("hidden_activation", "gelu_pytorch_tanh")
    config.require("num_key_value_heads", encoder.heads)
    config.require("head_dim", head_size)
    encoder.require_rope(100)
    _require_usual_masks(settings, None)
    kernels = encoder.patches("patch_embedder.input_proj")

    def colours_first(tensor: Tensor) -> Tensor:
        return rearranged(tensor, lambda rows: rows[:, _pixel_order(patch)], kernels.shape)

    table = 2, config.count("position_embedding_size", 10_240), width
    positions = "v.position_embd.weight", "patch_embedder.position_embedding_table"
    rules = [
        replace(kernels, shape=(width, 3 * patch**2), views=(colours_first,)),
        TensorRule(*positions, table).in_f32(),
    ]
    if config.optional("standardize", bool):
        rules += [TensorRule(f"v.{name}", name, (width,)) for name in ("std_bias", "std_scale")]
    block = [
        *encoder.norms(ln1="input_layernorm", attn_post_norm="post_attention_layernorm"),
        *encoder.norms(ln2="pre_feedforward_layernorm", ffn_post_norm="post_feedforward_layernorm"),
        *(encoder.part(f"attn_{x}_norm", f"self_attn.{x}_norm", head_size) for x in "qk"),
    ]
    for matrix in encoder.attention("self_attn") + encoder.gated_feed_forward("mlp"):
        block.append(replace(matrix, source=matrix.source.replace(".weight", ".linear.weight")))
        if config.optional("use_clipped_linears", bool):
            block += [_bound(matrix, name) for name in _BOUNDS]
    return _layout(encoder, "gemma4v", rules, block)


def describe_gemma4_unified(settings: Settings) -> ModelLayout:
    _require_usual_masks(settings, "vision")
    config = settings.vision.with_defaults({"patch_size": 16})
    width = config.count("mm_embed_dim", 3840)
    encoder = Encoder(settings, config, "", width, ffn_width=0, blocks=0, heads=0)
    side, count = encoder.patch * _pooling(encoder), config.count("mm_posemb_size", 1120)

    def by_column(tensor: Tensor) -> Tensor:
        return mapped(tensor, lambda rows: rows[:, _pixel_order(side)])

    def by_row(tensor: Tensor) -> Tensor:
        return picked_rows(tensor, lambda row: _pixel_order(side)[row])

    def by_axis(tensor: Tensor) -> Tensor:
        return picked_rows(tensor, lambda row: swapped_order(row, count, 2), (2, count, width))

    patches = unquantized(weight("v.patch_embd", "patch_dense", width, 3 * side**2))
    positions = TensorRule("v.position_embd.weight", "pos_embedding", (count, 2, width))
    rules = [
        patches.viewed(by_column),
        patches.bias(),
        positions.viewed(by_axis).in_f32(),
        *with_biases(
            weight("v.patch_norm.1", "patch_ln1", 3 * side**2).viewed(by_row),
            weight("v.patch_norm.2", "patch_ln2", width),
            weight("v.patch_norm.3", "pos_norm", width),
        ),
    ]
    return _layout(encoder, "gemma4uv", rules, [])


def _layout(
    encoder: Encoder, kind: str, rules: list[TensorRule], block: list[TensorRule]
) -> ModelLayout:
    encoder.metadata |= {
        "vision.projector_type": kind,
        "vision.attention.layer_norm_epsilon": encoder.config.number("rms_norm_eps", 1e-6),
        "use_gelu": True,
    }
    if (pooling := _pooling(encoder)) != _POOLING:
        encoder.metadata["vision.projector.scale_factor"] = pooling
    shape = encoder.settings.text_width, encoder.width
    projection = weight("mm.input_projection", "embedding_projection", *shape)
    return encoder.layout([*rules, projection], block, UNCHANGED, _NOMINAL_SIDE)


def _require_usual_masks(settings: Settings, default: str | None) -> None:
    """GGUF has no key for it, so readers take a picture to be causal in the small models only."""
    key, text = "use_bidirectional_attention", text_config(settings.config)
    usual = None if settings.text.metadata["embedding_length_per_layer_input"] else "vision"
    if text.fields.get(key, default) != usual:
        raise UnsupportedModelError(
            f"{text.origin} must set {key} to {json.dumps(usual)}, as the releases "
            f"{'without' if usual else 'with'} per-layer inputs do; no other value is supported"
        )


def _pooling(encoder: Encoder) -> int:
    return encoder.config.count("pooling_kernel_size", _POOLING)


def _pixel_order(side: int) -> Indices:
    """transformers keeps each pixel's colours together, and GGUF each colour's pixels."""
    return swapped_order(np.arange(3 * side**2), side**2, 3)


def _bound(matrix: TensorRule, name: str) -> TensorRule:
    """One that was never set is infinite."""
    target, source = (each.removesuffix("weight") + name for each in (matrix.target, matrix.source))
    largest = np.finfo(np.float32).max
    return TensorRule(target, source, ()).viewed(
        lambda tensor: mapped(tensor, lambda value: value.clip(-largest, largest), (1,))
    )
