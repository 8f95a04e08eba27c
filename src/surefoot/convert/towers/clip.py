"""Towers that take one size of square: SigLIP in Gemma 3 and SmolVLM, and CLIP in LLaVA."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from surefoot.convert.architectures.decoder import plus_one
from surefoot.convert.formats import WEIGHT_FORMATS
from surefoot.convert.layout import ModelLayout, TensorRule, weight, with_biases
from surefoot.convert.towers.encoder import Encoder, tower_name
from surefoot.convert.towers.settings import CENTRED, OF_CLIP, Colours, Settings
from surefoot.errors import UnsupportedModelError

_SIGLIP = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}
_IDEFICS3 = _SIGLIP | {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32}
_CLIP = _SIGLIP | {"patch_size": 32, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"}
_GEMMA3_POOLING = 4  # Readers assume it.
_IDEFICS3_TILES = 4
_BLOCK_INDEX = re.compile(r"encoder\.layers\.(\d{1,9})\.")


def describe_idefics3(settings: Settings) -> ModelLayout:
    encoder, rules = _siglip(settings, _IDEFICS3, "idefics3")
    side, processor = encoder.config.count("image_size"), settings.processor
    processor.section("max_image_size").require("longest_edge", side)
    edge = processor.section("size").count("longest_edge", min(_IDEFICS3_TILES * side, 2**32 - 1))
    scale = settings.config.count("scale_factor", 2)
    is_whole = processor.optional("do_image_splitting", bool) is False
    encoder.metadata |= {
        "vision.projector.scale_factor": scale,
        "vision.preproc_image_size": side if is_whole else edge,
    }
    shape = settings.text_width, encoder.width * scale**2
    return _layout(encoder, [*rules, weight("mm.model.fc", "modality_projection.proj", *shape)])


def describe_gemma3(settings: Settings) -> ModelLayout:
    encoder, rules = _siglip(settings, _SIGLIP, "gemma3")
    settings.processor.require("do_pan_and_scan", False)
    across = _patches_across(encoder)
    cells = math.isqrt(settings.config.count("mm_tokens_per_image", 256, most=across**2))
    if across // cells != _GEMMA3_POOLING:
        encoder.metadata["vision.projector.scale_factor"] = across // cells
    projection = TensorRule(
        "mm.input_projection.weight",
        "mm_input_projection_weight",
        (encoder.width, settings.text_width),
        # It is stored transposed, and readers cannot turn a quantized matrix.
        substitutes=dict.fromkeys(WEIGHT_FORMATS, "f16") | {"f32": "f32"},
    )
    norm = plus_one(weight("mm.soft_emb_norm", "mm_soft_emb_norm", encoder.width))
    return _layout(encoder, [*rules, norm, projection])


def describe_llava(settings: Settings) -> ModelLayout:
    """The projector takes an early layer's output, so the file leaves out the later layers."""
    config, encoder = settings.config, _encoder(settings, _CLIP, "mlp")
    config.require("projector_hidden_act", "gelu")
    config.require("vision_feature_select_strategy", "default")
    config.require("multimodal_projector_bias", True)
    encoder.config.require("hidden_act", "quick_gelu", "gelu")
    stored, wanted = encoder.blocks, config.fields.get("vision_feature_layer", -2)
    if type(wanted) is not int or not 0 < abs(wanted) <= stored:
        raise UnsupportedModelError(
            f"{config.origin} sets vision_feature_layer to {repr(wanted)[:60]}; only one of the "
            f"tower's {stored} layers is supported"
        )
    encoder.blocks = wanted % (stored + 1)
    encoder.metadata |= {
        "has_text_encoder": False,
        "has_llava_projector": True,
        "use_gelu": encoder.config.fields["hidden_act"] == "gelu",
        "vision.feature_layer": [encoder.blocks],
    }
    width, text_width = encoder.width, settings.text_width
    rules = [
        TensorRule("v.class_embd", "embeddings.class_embedding", (width,)),
        encoder.patches("embeddings.patch_embedding"),
        _positions(encoder, others=1),
        *with_biases(
            weight("v.pre_ln", "pre_layrnorm", width),
            weight("mm.0", "linear_1", text_width, width),
            weight("mm.2", "linear_2", text_width, text_width),
        ),
    ]

    def usual_name(stored_name: str) -> str | None:
        name = tower_name(stored_name)
        block = _BLOCK_INDEX.match(name or "")
        is_unused = block and encoder.blocks <= int(block[1]) < stored
        return None if is_unused or "post_layernorm" in stored_name else name

    return replace(_layout(encoder, rules, OF_CLIP), usual_name=usual_name)


def _encoder(settings: Settings, defaults: Mapping[str, object], kind: str) -> Encoder:
    encoder = Encoder.of(settings, defaults, "encoder.layers")
    epsilon = encoder.config.number("layer_norm_eps")
    encoder.metadata |= {"projector_type": kind, "vision.attention.layer_norm_epsilon": epsilon}
    return encoder


def _siglip(
    settings: Settings, defaults: Mapping[str, object], kind: str
) -> tuple[Encoder, list[TensorRule]]:
    encoder = _encoder(settings, defaults, kind)
    encoder.config.require("hidden_act", "gelu_pytorch_tanh")
    encoder.metadata["use_gelu"] = True
    patches = encoder.patches("embeddings.patch_embedding").in_f32()
    final_norm = weight("v.post_ln", "post_layernorm", encoder.width)
    return encoder, [*with_biases(patches, final_norm), _positions(encoder)]


def _patches_across(encoder: Encoder) -> int:
    return encoder.config.count("image_size", least=encoder.patch) // encoder.patch


def _positions(encoder: Encoder, others: int = 0) -> TensorRule:
    count = _patches_across(encoder) ** 2 + others
    return weight("v.position_embd", "embeddings.position_embedding", count, encoder.width).in_f32()


def _layout(encoder: Encoder, rules: list[TensorRule], usual: Colours = CENTRED) -> ModelLayout:
    block = with_biases(
        *encoder.norms(ln1="layer_norm1", ln2="layer_norm2"),
        *encoder.attention("self_attn", "out"),
        *encoder.feed_forward("mlp.fc1", "mlp.fc2"),
    )
    colours = encoder.settings.colours(usual)
    return encoder.layout(rules, block, colours, encoder.config.count("image_size"))
