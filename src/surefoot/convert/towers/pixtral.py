"""Pixtral's tower. Mistral 3 also merges its patches, before the projector."""

from dataclasses import replace
from functools import partial

from surefoot.convert.architectures.decoder import usual_name
from surefoot.convert.architectures.rope import pair_adjacent_rows
from surefoot.convert.layout import ModelLayout, TensorRule, weight, with_biases
from surefoot.convert.tensors import Tensor, picked_rows, transposed
from surefoot.convert.towers.encoder import Encoder, tower_name, unquantized
from surefoot.convert.towers.settings import OF_CLIP, Settings

_DEFAULTS = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 1024,
    "patch_size": 16,
    "hidden_act": "gelu",
}
_EMBEDDING = "model.embed_tokens.weight"


def describe_pixtral(settings: Settings) -> ModelLayout:
    config = settings.config.with_defaults(
        {"vision_feature_layer": -2, "vision_feature_select_strategy": "default"}
    )
    config.require("vision_feature_select_strategy", "full")
    config.require("vision_feature_layer", -1)
    has_biases = config.optional("multimodal_projector_bias", bool) is not False
    return _layout(_encoder(settings), [], has_biases)


def describe_mistral3(settings: Settings) -> ModelLayout:
    config, encoder = settings.config, _encoder(settings)
    config.require("vision_feature_layer", -1)
    merge = encoder.metadata["vision.spatial_merge_size"] = config.count("spatial_merge_size", 2)
    width = encoder.width
    merger = weight("mm.patch_merger", "patch_merger.merging_layer", width, width * merge**2)
    rules = [weight("mm.input_norm", "norm", width), unquantized(merger)]
    return _layout(encoder, rules, bool(config.optional("multimodal_projector_bias", bool)))


def _encoder(settings: Settings) -> Encoder:
    settings.config.require("projector_hidden_act", "gelu")
    encoder = Encoder.of(settings, _DEFAULTS, "transformer.layers")
    encoder.config.require("model_type", "pixtral")
    encoder.config.require("hidden_act", "gelu", "silu")
    encoder.require_rope(10_000)
    encoder.metadata |= {
        "projector_type": "pixtral",
        "vision.attention.layer_norm_epsilon": 1e-5,
        f"use_{encoder.config.optional('hidden_act', str) or 'gelu'}": True,
    }
    return encoder


def _layout(encoder: Encoder, merger: list[TensorRule], has_biases: bool) -> ModelLayout:
    settings, width = encoder.settings, encoder.settings.text_width
    # Nothing in the tower has this size, so readers take it as the longest edge of a picture.
    side = settings.processor.section("size").count(
        "longest_edge", encoder.config.count("image_size")
    )
    projector = [
        weight("mm.1", "linear_1", width, encoder.width),
        weight("mm.2", "linear_2", width, width),
    ]
    rules = [
        encoder.patches("patch_conv"),
        weight("v.pre_ln", "ln_pre", encoder.width),
        *merger,
        *(with_biases(*projector) if has_biases else projector),
        _row_break(settings),
    ]
    query, key, *others = encoder.attention("attention")
    pair = partial(pair_adjacent_rows, head_size=encoder.width // encoder.heads)
    block = [
        *encoder.norms(ln1="attention_norm", ln2="ffn_norm"),
        query.viewed(pair),
        key.viewed(pair),
        *others,
        *encoder.gated_feed_forward("feed_forward"),
    ]
    layout = encoder.layout(rules, block, settings.colours(OF_CLIP), side)
    return replace(layout, usual_name=_name_with_embedding)


def _row_break(settings: Settings) -> TensorRule:
    """llama.cpp puts this token's embedding between a picture's rows, and wants it here."""
    token, width = settings.token_id("[IMG_BREAK]"), settings.text_width

    def its_row(table: Tensor) -> Tensor:
        row = picked_rows(table, lambda first: first + token, (1, width))
        return replace(transposed(row), shape=(width,))

    shape = settings.text.vocab_size, width
    return TensorRule("v.token_embd.img_break", _EMBEDDING, shape, optional=True, views=(its_row,))


def _name_with_embedding(stored: str) -> str | None:
    return _EMBEDDING if usual_name(stored) == _EMBEDDING else tower_name(stored)
