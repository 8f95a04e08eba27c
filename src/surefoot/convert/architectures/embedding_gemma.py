"""EmbeddingGemma: Gemma 3, and in its second version Gemma 4, with attention both ways."""

import re
from dataclasses import replace

from surefoot.convert.architectures import gemma, gemma4
from surefoot.convert.architectures.decoder import block_tensor, usual_name
from surefoot.convert.architectures.rope import describe_rope, rope_settings, unscaled
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule, weight

_SECOND = {
    "vocab_size": 262_144,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_hidden_layers": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "max_position_embeddings": 262_144,
    "sliding_window": 512,
    "hidden_size_per_layer_input": 512,
    "embedding_dim": 768,
    "num_global_key_value_heads": 1,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}
# Gemma 4 has the same tensors outside these modules.
_PER_LAYER_MODULE = re.compile(r"(?<=\.)ple(_block)?\.")


def describe_gemma3_or_embedding(config: Document) -> ModelLayout:
    if not config.optional(key := "use_bidirectional_attention", bool):
        return gemma.describe_gemma3(config)
    causal = Document(config.origin, config.fields | {key: False, "tie_word_embeddings": True})
    layout = gemma.describe_gemma3(causal, blocks_of_27b=0)
    return _as_encoder(layout, "gemma-embedding")


def describe_embedding_gemma2(config: Document) -> ModelLayout:
    decoder = gemma.gemma_decoder(config, _SECOND)
    config = decoder.config
    gemma.add_local_rope_and_softcap(decoder)
    heads = gemma4.add_heads(decoder, has_own_kv_heads=True)
    # The config gives how far a token sees to either side.
    reach = config.count("sliding_window", most=2**30)
    outputs = config.count("embedding_dim")
    decoder.metadata |= {"attention.sliding_window": 2 * reach, "embedding_length_out": outputs}
    size = config.count("hidden_size_per_layer_input")
    projections, input_rules = gemma4.per_layer_projections(decoder, size)
    common = [
        *gemma.sandwich_norms(decoder),
        *decoder.feed_forward(),
        *input_rules,
        block_tensor("layer_output_scale.weight", "layer_scalar", 1),
    ]

    def block(index: int) -> list[TensorRule]:
        head_size, kv_heads = heads.size(index), heads.kv_heads[index]
        return [*common, *decoder.attention(head_size, kv_heads), *decoder.head_norms(head_size)]

    settings = rope_settings(config, "full_attention")
    rope = describe_rope(settings, heads.full_size, {"default": unscaled})
    layout = _as_encoder(decoder.layout("gemma4", rope, block), "gemma-embedding2")
    output = weight("output", "model.embedding_projection", outputs, decoder.width)
    output = replace(output, substitutes={"q8_0": "f16", "q4_0": "f16"})  # Small, and it is last.
    return replace(layout, model_rules=[*layout.model_rules, *projections, output])


def _as_encoder(decoder: ModelLayout, architecture: str) -> ModelLayout:
    return replace(
        decoder,
        architecture=architecture,
        metadata=decoder.metadata | {"attention.causal": False},
        model_rules=[rule for rule in decoder.model_rules if rule.target != "output.weight"],
        usual_name=_usual_name,
    )


def _usual_name(stored: str) -> str | None:
    name = usual_name(stored)
    return None if name is None or name.startswith("lm_head.") else _PER_LAYER_MODULE.sub("", name)
