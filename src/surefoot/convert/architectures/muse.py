"""The text model of Muse Glimmer."""

from dataclasses import replace

import numpy as np

from surefoot.convert.architectures.decoder import (
    LONGEST_LIST,
    Decoder,
    block_weight,
    plus_one,
    usual_name,
)
from surefoot.convert.architectures.gemma import sandwich_norms
from surefoot.convert.architectures.rope import UNSCALED
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout

_DEFAULTS = {
    "max_position_embeddings": 131_072,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "rms_norm_eps": 1e-5,
    "sliding_window": 2048,
    "final_logit_softcapping": 20.0,
    "qk_scale_factor": 3.87,
    "output_multiplier": 26**-0.5,
}
_PERIOD = 4  # Counted from the last layer, which has no window.
_PROJECTOR = ("model.vision_adapter.", "model.vision_projection.")


def describe_muse_glimmer(config: Document) -> ModelLayout:
    decoder = Decoder(config, _DEFAULTS)
    config = decoder.config
    config.require("post_norm_eps", 1e-8)
    from_the_end = reversed(range(config.count("num_hidden_layers", most=LONGEST_LIST)))
    usual = ["sliding_attention" if each % _PERIOD else "full_attention" for each in from_the_end]
    kinds = decoder.layer_kinds("sliding_attention", "full_attention", default=usual)
    sliding = [kind == "sliding_attention" for kind in kinds]
    rope = decoder.rope(UNSCALED)
    config.require("layer_rope_theta", [rope.base if each else 0 for each in sliding])
    decoder.metadata |= {
        "attention.sliding_window": config.count("sliding_window"),
        "attention.sliding_window_pattern": sliding,
        "final_logit_softcapping": config.number("final_logit_softcapping"),
        "logit_scale": config.number("output_multiplier"),
    }
    attention = decoder.paired_attention()
    block = [
        *map(plus_one, sandwich_norms(decoder)),
        *attention,
        block_weight("attn_gate", "self_attn.gate_proj", *attention[0].shape),
        *decoder.feed_forward(),
    ]
    # The heads' norms have no weights. GGUF gives them some, which hold the queries' scale.
    scales = {"q": config.number("qk_scale_factor"), "k": 1}
    weights = {x: np.full(decoder.head_size, scale, np.float32) for x, scale in scales.items()}
    return replace(
        decoder.layout("muse-glimmer", rope, block),
        computed={
            f"blk.{index}.attn_{x}_norm.weight": weights[x]
            for index in range(len(kinds))
            for x in weights
        },
        usual_name=_text_name,
    )


def _text_name(stored: str) -> str | None:
    name = usual_name(stored)
    return None if name and name.startswith(_PROJECTOR) else name
