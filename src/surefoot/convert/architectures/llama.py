"""Llama, and SmolLM3, which differs from it only in its settings."""

from dataclasses import replace

from surefoot.convert.architectures.decoder import Decoder
from surefoot.convert.architectures.rope import LLAMA_SCALINGS
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule

_SMOLLM3 = {
    "max_position_embeddings": 32_768,
    "num_key_value_heads": 4,
    "rope_theta": 2e6,
    "tie_word_embeddings": True,
}
_SMOLLM3_PERIOD = 4  # Readers leave RoPE out of the last layer of each.


def describe_llama(config: Document) -> ModelLayout:
    return llama_layout("llama", Decoder(config, {}))


def describe_smollm3(config: Document) -> ModelLayout:
    decoder = Decoder(config, _SMOLLM3)
    config.require("no_rope_layer_interval", _SMOLLM3_PERIOD)
    decoder.metadata["attention.rope_pattern"] = pattern = decoder.all_but_every(_SMOLLM3_PERIOD)
    config.require("no_rope_layers", [*map(int, pattern)])
    if config.optional("use_sliding_window", bool):
        decoder.cut_context_to_window()
    block = decoder.block(decoder.paired_attention(), decoder.feed_forward())
    return decoder.layout("smollm3", decoder.rope(), block)


def llama_layout(architecture: str, decoder: Decoder) -> ModelLayout:
    def biased(weights: list[TensorRule], key: str) -> list[TensorRule]:
        # transformers takes a missing bias as zero.
        biases = [replace(rule.bias(), optional=True) for rule in weights]
        return weights + biases if decoder.config.optional(key, bool) else weights

    block = decoder.block(
        biased(decoder.paired_attention(), "attention_bias"),
        biased(decoder.feed_forward(), "mlp_bias"),
    )
    return decoder.layout(architecture, decoder.rope(LLAMA_SCALINGS), block, has_biases=True)
