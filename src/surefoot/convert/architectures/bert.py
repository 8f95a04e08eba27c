"""BERT, and the embedding models and rerankers made from it."""

import re
from dataclasses import replace

from gguf import PoolingType

from surefoot.convert.architectures.decoder import LONGEST_LIST, require_class
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule, weight, with_biases

# The heads of these serve only training, so the encoder is the whole model.
ENCODER_CLASSES = ("Model", "ForMaskedLM", "ForPreTraining")
CLASSIFIER = "ForSequenceClassification"
_SKIPPED = re.compile(r"cls\..*|embeddings\.(position_ids|token_type_ids)|.*rotary_emb\.inv_freq")
_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}
_DISTILLED_SETTINGS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_attention_heads": "n_heads",
    "num_hidden_layers": "n_layers",
}
_DISTILLED_NAMES = {
    "transformer.": "encoder.",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


def describe_bert(config: Document) -> ModelLayout:
    require_class(config, *ENCODER_CLASSES, CLASSIFIER)
    config.require("hidden_act", "gelu")
    config.require("position_embedding_type", "absolute")
    vocab_size = config.count("vocab_size")
    width = config.count("hidden_size")
    ffn_width = config.count("intermediate_size")
    blocks = config.count("num_hidden_layers")
    positions = config.count("max_position_embeddings", 512)
    types = config.count("type_vocab_size", 2)

    def part(target: str, source: str, *shape: int) -> TensorRule:
        return weight(f"blk.{{}}.{target}", f"encoder.layer.{{}}.{source}", *shape)

    # In all-MiniLM-L6-v2, these two would make three quarters of Q8_0's error.
    finer = {"q8_0": "f16"}
    block = with_biases(
        part("attn_q", "attention.self.query", width, width),
        part("attn_k", "attention.self.key", width, width),
        replace(part("attn_v", "attention.self.value", width, width), substitutes=finer),
        part("attn_output", "attention.output.dense", width, width),
        part("attn_output_norm", "attention.output.LayerNorm", width),
        replace(part("ffn_up", "intermediate.dense", ffn_width, width), substitutes=finer),
        part("ffn_down", "output.dense", width, ffn_width),
        part("layer_output_norm", "output.LayerNorm", width),
    )
    encoder = ModelLayout(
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
            *token_tables(vocab_size, types, width),
            weight("position_embd", "embeddings.position_embeddings", positions, width).in_f32(),
            *with_biases(weight("token_embd_norm", "embeddings.LayerNorm", width)),
        ],
        block_count=blocks,
        block_rules=lambda _: block,
        usual_name=encoder_name,
        tokenizer_metadata={"token_type_count": types},
    )
    if not is_classifier(config):
        return encoder
    pooler = with_biases(weight("cls", "pooler.dense", width, width).in_f32())
    pooled = replace(encoder, model_rules=encoder.model_rules + pooler, usual_name=_classifier_name)
    return with_classifier(pooled, config, width)


def describe_distilbert(config: Document) -> ModelLayout:
    """It is BERT under other names, without token types."""
    require_class(config, *ENCODER_CLASSES)
    config.require("activation", "gelu")
    sizes = {usual: config.count(own) for usual, own in _DISTILLED_SETTINGS.items()}
    layout = describe_bert(Document(config.origin, config.fields | sizes | {"type_vocab_size": 1}))
    rules = [rule for rule in layout.model_rules if rule.target != "token_types.weight"]
    return replace(layout, model_rules=rules, usual_name=_distilled_name)


def _distilled_name(stored: str) -> str | None:
    name = stored.removeprefix("distilbert.")
    for own, usual in _DISTILLED_NAMES.items():
        name = name.replace(own, usual)
    return None if name.startswith("vocab_") else encoder_name(name)


def token_tables(vocab_size: int, types: int, width: int) -> list[TensorRule]:
    return [
        weight("token_embd", "embeddings.word_embeddings", vocab_size, width),
        # llama.cpp adds this table, and that of positions, as they are stored.
        weight("token_types", "embeddings.token_type_embeddings", types, width).in_f32(),
    ]


def encoder_name(stored: str) -> str | None:
    name = _classifier_name(stored)
    return None if name is None or name.startswith("pooler.") else name


def _classifier_name(stored: str) -> str | None:
    name = stored.removeprefix("bert.")
    module, dot, kind = name.rpartition(".")
    return None if _SKIPPED.fullmatch(name) else module + dot + _OLD_NORM_NAMES.get(kind, kind)


def is_classifier(config: Document) -> bool:
    classes = config.optional("architectures", list) or []
    return any(str(name).endswith(CLASSIFIER) for name in classes)


def with_classifier(pooled: ModelLayout, config: Document, width: int) -> ModelLayout:
    """Adds the last product, to an encoder that has its pooler."""
    named = config.section("id2label")
    count = len(named.fields) or config.count("num_labels", 2, most=LONGEST_LIST)
    labels = [named.optional(str(index), str) or f"LABEL_{index}" for index in range(count)]
    output = with_biases(weight("cls.output", "classifier", count, width).in_f32())
    return replace(
        pooled,
        metadata={
            **pooled.metadata,
            "pooling_type": int(PoolingType.RANK),
            "classifier.output_labels": labels,
        },
        model_rules=pooled.model_rules + output,
    )
