"""Layers for multi-token prediction. In GGUF, the one that is kept is one more block."""

import re
from collections.abc import Callable
from dataclasses import replace

from surefoot.convert.architectures.decoder import Decoder, block_weight
from surefoot.convert.layout import Metadata, ModelLayout, TensorRule

_LAYER = re.compile(r"model\.layers\.(\d{1,9})\.(.+)")
_COPIES = ("embed_tokens.", "shared_head.head.")  # Of the model's embedding and output.
_NORMS = {"enorm": "enorm", "hnorm": "hnorm", "shared_head_norm": "shared_head.norm"}


def with_one_more_block(
    layout: ModelLayout,
    rules: list[TensorRule],
    usual_name: Callable[[str], str | None],
    metadata: Metadata | None = None,
) -> ModelLayout:
    """Gives the layout its `with_predictor`, in which `usual_name` applies."""
    last = layout.block_count
    counts: Metadata = {"block_count": last + 1, "nextn_predict_layers": 1}
    longer = replace(
        layout,
        metadata=layout.metadata | counts | (metadata or {}),
        block_count=last + 1,
        block_rules=lambda index: rules if index == last else layout.block_rules(index),
        usual_name=usual_name,
    )
    return replace(layout, with_predictor=longer)


def with_trailing_predictor(
    layout: ModelLayout, decoder: Decoder, block: list[TensorRule]
) -> ModelLayout:
    """DeepSeek's and GLM's checkpoints number these layers on from the model's own."""

    def within(layers: int) -> Callable[[str], str | None]:
        def usual_name(stored: str) -> str | None:
            name = layout.usual_name(stored)
            found = _LAYER.fullmatch(name or "")
            if not found or int(found[1]) < decoder.blocks:
                return name
            return name if int(found[1]) < layers and not found[2].startswith(_COPIES) else None

        return usual_name

    rules = [
        *block,
        block_weight("nextn.eh_proj", "eh_proj", decoder.width, 2 * decoder.width),
        *(decoder.norm(f"nextn.{target}", source) for target, source in _NORMS.items()),
    ]
    plain = replace(layout, usual_name=within(decoder.blocks))
    return with_one_more_block(plain, rules, within(decoder.blocks + 1))
