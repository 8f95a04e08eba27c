"""BERT, and the embedding models made from it."""

import re

from surefoot.errors import UnsupportedModelError
from surefoot.store.conversion.documents import Document
from surefoot.store.conversion.layout import ModelLayout, TensorRule
from surefoot.store.formats import WEIGHT_FORMATS

# The heads of these serve only training, so the encoder is the whole model.
_ENCODER_CLASSES = ("Model", "ForMaskedLM", "ForPreTraining")
_SKIPPED = re.compile(r"(pooler|cls)\..*|embeddings\.(position_ids|token_type_ids)")
_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}

_SUBSTITUTES = {
    # llama.cpp adds these as they are stored.
    "token_types.weight": dict.fromkeys(WEIGHT_FORMATS, "f32"),
    "position_embd.weight": dict.fromkeys(WEIGHT_FORMATS, "f32"),
    # In all-MiniLM-L6-v2, these two would make three quarters of Q8_0's error.
    "blk.{}.attn_v.weight": {"q8_0": "f16"},
    "blk.{}.ffn_up.weight": {"q8_0": "f16"},
}


def describe_bert(config: Document) -> ModelLayout:
    _refuse_variants(config)
    vocab_size = config.count("vocab_size")
    width = config.count("hidden_size")
    ffn_width = config.count("intermediate_size")
    blocks = config.count("num_hidden_layers")
    positions = config.count("max_position_embeddings", 512)
    types = config.count("type_vocab_size", 2)

    def table(target: str, source: str, rows: int) -> TensorRule:
        return _weight(target, f"embeddings.{source}_embeddings", rows, width)

    def block(target: str, source: str, *shape: int) -> list[TensorRule]:
        return _with_bias(f"blk.{{}}.{target}", f"encoder.layer.{{}}.{source}", *shape)

    return ModelLayout(
        architecture="bert",
        vocab_size=vocab_size,
        metadata={
            "context_length": positions,
            "embedding_length": width,
            "feed_forward_length": ffn_width,
            "block_count": blocks,
            "attention.head_count": config.count("num_attention_heads"),
            "attention.layer_norm_epsilon": config.number("layer_norm_eps", 1e-12),
            "attention.causal": bool(config.optional("is_decoder", bool)),
        },
        model_rules=[
            table("token_embd", "word", vocab_size),
            table("token_types", "token_type", types),
            table("position_embd", "position", positions),
            *_with_bias("token_embd_norm", "embeddings.LayerNorm", width),
        ],
        block_count=blocks,
        block_rules=[
            *block("attn_q", "attention.self.query", width, width),
            *block("attn_k", "attention.self.key", width, width),
            *block("attn_v", "attention.self.value", width, width),
            *block("attn_output", "attention.output.dense", width, width),
            *block("attn_output_norm", "attention.output.LayerNorm", width),
            *block("ffn_up", "intermediate.dense", ffn_width, width),
            *block("ffn_down", "output.dense", width, ffn_width),
            *block("layer_output_norm", "output.LayerNorm", width),
        ],
        usual_name=_usual_name,
        tokenizer_metadata={"token_type_count": types},
    )


def _weight(target: str, source: str, *shape: int) -> TensorRule:
    name = f"{target}.weight"
    return TensorRule(name, f"{source}.weight", shape, substitutes=_SUBSTITUTES.get(name, {}))


def _with_bias(target: str, source: str, *shape: int) -> list[TensorRule]:
    return [
        _weight(target, source, *shape),
        TensorRule(f"{target}.bias", f"{source}.bias", shape[:1]),
    ]


def _usual_name(stored: str) -> str | None:
    name = stored.removeprefix("bert.")
    module, dot, kind = name.rpartition(".")
    return None if _SKIPPED.fullmatch(name) else module + dot + _OLD_NORM_NAMES.get(kind, kind)


def _refuse_variants(config: Document) -> None:
    for key, supported in (("hidden_act", "gelu"), ("position_embedding_type", "absolute")):
        if (value := config.optional(key, str)) not in (None, supported):
            raise UnsupportedModelError(
                f"{config.origin} sets {key} to {value!r}; only {supported} is supported"
            )
    classes = config.optional("architectures", list)
    if classes and not any(str(name).endswith(_ENCODER_CLASSES) for name in classes):
        raise UnsupportedModelError(
            f"{config.origin} describes a {classes[0]}, whose head is not supported; "
            "use an embedding model"
        )
