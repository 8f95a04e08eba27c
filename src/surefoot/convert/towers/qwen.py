"""The towers of Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen 3.5."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from surefoot.convert.architectures.qwen_vl import deepstack_layers
from surefoot.convert.layout import ModelLayout, TensorRule, weight, with_biases
from surefoot.convert.tensors import Tensor, picked_rows, rearranged
from surefoot.convert.towers.encoder import Encoder
from surefoot.convert.towers.settings import OF_CLIP, Settings

_SHARED = {"depth": 32, "num_heads": 16, "patch_size": 14}
_QWEN2 = _SHARED | {"embed_dim": 1280, "mlp_ratio": 4}
_QWEN25 = _SHARED | {"hidden_size": 3584, "intermediate_size": 3420}
_QWEN3 = _SHARED | {"depth": 27, "patch_size": 16, "hidden_size": 1152, "intermediate_size": 4304}
_MERGE = 2  # Patches along a side of the square that becomes one row.
_FRAMES = 2  # A patch has a kernel for each of these, and a picture stands for both.
_NOMINAL_SIDE = 560  # Readers want a size, even of towers that have none.
_USUAL_LEAST_ROWS, _USUAL_MOST_ROWS = 8, 4096  # As readers assume.


def describe_qwen2_vl(settings: Settings) -> ModelLayout:
    encoder = _encoder(settings, _QWEN2, "qwen2vl_merger", "quick_gelu")
    norms = encoder.norms(ln1="norm1", ln2="norm2")
    block = with_biases(*norms, *encoder.feed_forward("mlp.fc1", "mlp.fc2"))
    final_norm = weight("v.post_ln", "merger.ln_q", encoder.width)
    return _older_layout(encoder, with_biases(final_norm), block)


def describe_qwen25_vl(settings: Settings) -> ModelLayout:
    encoder = _encoder(settings, _QWEN25, "qwen2.5vl_merger", "silu")
    config = encoder.config.with_defaults({"fullatt_block_indexes": [7, 15, 23, 31]})
    config.require("window_size", 112)
    count = len(config.optional("fullatt_block_indexes", list) or [0])
    period = min(config.counts("fullatt_block_indexes", count, least=0)[0] + 1, encoder.blocks)
    config.require("fullatt_block_indexes", [*range(period - 1, encoder.blocks, period)])
    encoder.metadata |= {"use_silu": True, "vision.n_wa_pattern": period}
    norms = encoder.norms(ln1="norm1", ln2="norm2")
    block = [*norms, *with_biases(*encoder.gated_feed_forward("mlp"))]
    return _older_layout(encoder, [weight("v.post_ln", "merger.ln_q", encoder.width)], block)


def describe_qwen3_vl(settings: Settings) -> ModelLayout:
    return _qwen3_layout(settings, deepstack_layers(settings.vision))


def describe_qwen35(settings: Settings) -> ModelLayout:
    return _qwen3_layout(settings, [])


def _qwen3_layout(settings: Settings, deepstack: list[int]) -> ModelLayout:
    encoder = _encoder(settings, _QWEN3, "qwen3vl_merger", "gelu_pytorch_tanh")
    config, width = encoder.config, encoder.width
    is_tapped = [block in deepstack for block in range(encoder.blocks)]
    if deepstack:  # The file can only say which, so they must be in order.
        config.require("deepstack_visual_indexes", [i for i, it in enumerate(is_tapped) if it])
    encoder.metadata |= {
        "use_gelu": True,
        "vision.spatial_merge_size": _MERGE,
        "vision.is_deepstack_layers": is_tapped,
    }
    positions = config.count("num_position_embeddings", 2304)
    config.require("num_position_embeddings", math.isqrt(positions) ** 2)
    biased = [
        weight("v.post_ln", "merger.norm", width),
        *_merger(encoder, {"mm.0": "merger.linear_fc1", "mm.2": "merger.linear_fc2"}),
    ]
    for index, layer in enumerate(deepstack):
        target, source = f"v.deepstack.{layer}", f"deepstack_merger_list.{index}"
        names = {f"{target}.{name}": f"{source}.linear_{name}" for name in ("fc1", "fc2")}
        biased += [weight(f"{target}.norm", f"{source}.norm", width * _MERGE**2)]
        biased += _merger(encoder, names)
    rules = [
        *_patches(encoder),
        encoder.patches("patch_embed.proj").bias(),
        weight("v.position_embd", "pos_embed", positions, width).in_f32(),
        *with_biases(*biased),
    ]
    block = with_biases(
        *encoder.norms(ln1="norm1", ln2="norm2"),
        *_attention(encoder),
        *encoder.feed_forward("mlp.linear_fc1", "mlp.linear_fc2"),
    )
    side = math.isqrt(positions) * encoder.patch
    return encoder.layout(rules, block, settings.colours(OF_CLIP), side)


def _older_layout(encoder: Encoder, norm: list[TensorRule], block: list[TensorRule]) -> ModelLayout:
    """These have queries, keys and values apart."""
    fused, output = _attention(encoder)
    thirds = [
        replace(fused, target=fused.target.replace("qkv", name)).viewed(partial(_third, index=i))
        for i, name in enumerate("qkv")
    ]
    merger = _merger(encoder, {"mm.0": "merger.mlp.0", "mm.2": "merger.mlp.2"})
    rules = [*_patches(encoder), *norm, *with_biases(*merger)]
    colours = encoder.settings.colours(OF_CLIP)
    return encoder.layout(rules, block + with_biases(*thirds, output), colours, _NOMINAL_SIDE)


def _encoder(
    settings: Settings, defaults: Mapping[str, object], kind: str, activation: str
) -> Encoder:
    encoder = Encoder.of(settings, defaults, "blocks")
    encoder.config.require("hidden_act", activation)
    encoder.config.require("spatial_merge_size", _MERGE)
    encoder.config.require("temporal_patch_size", _FRAMES)
    encoder.require_rope(10_000)
    encoder.metadata |= {"projector_type": kind, "vision.attention.layer_norm_epsilon": 1e-6}
    _add_limits(encoder)
    return encoder


def _add_limits(encoder: Encoder) -> None:
    """The releases allow 16,384 rows, which take too long for a default. Fewer are recorded."""
    processor, cell = encoder.settings.processor, (_MERGE * encoder.patch) ** 2

    def limit(key: str, newer_key: str, usual: int) -> int:
        size = processor.section("size")
        return processor.count(key, size.count(size.spelling(newer_key, key), usual))

    usual_least, usual_most = _USUAL_LEAST_ROWS * cell, min(_USUAL_MOST_ROWS * cell, 2**32 - 1)
    most = min(limit("max_pixels", "longest_edge", usual_most), usual_most)
    least = min(limit("min_pixels", "shortest_edge", usual_least), most)
    if least != usual_least:
        encoder.metadata["vision.image_min_pixels"] = least
    if most != usual_most:
        encoder.metadata["vision.image_max_pixels"] = most


def _patches(encoder: Encoder) -> list[TensorRule]:
    rule = encoder.patches("patch_embed.proj")
    width, colours, *square = rule.shape
    both = replace(rule, shape=(width, colours, _FRAMES, *square))

    def frame(index: int, target: str) -> TensorRule:
        return replace(both, target=target).viewed(
            lambda tensor: rearranged(tensor, lambda kernels: kernels[:, :, index], rule.shape)
        )

    return [frame(0, rule.target), frame(1, f"{rule.target}.1")]


def _attention(encoder: Encoder) -> list[TensorRule]:
    width = encoder.width
    return [
        encoder.part("attn_qkv", "attn.qkv", 3 * width, width),
        encoder.part("attn_out", "attn.proj", width, width),
    ]


def _merger(encoder: Encoder, sources: Mapping[str, str]) -> list[TensorRule]:
    first, second = sources.items()
    merged = encoder.width * _MERGE**2
    return [weight(*first, merged, merged), weight(*second, encoder.settings.text_width, merged)]


def _third(tensor: Tensor, index: int) -> Tensor:
    rows = tensor.shape[0] // 3
    return picked_rows(tensor, lambda row: row + index * rows, (rows, *tensor.shape[1:]))
