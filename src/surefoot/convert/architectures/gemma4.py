"""Gemma 4: wider heads in full layers, and optional per-layer inputs, shared keys and experts."""

from dataclasses import dataclass, replace

from surefoot.convert.architectures import gemma
from surefoot.convert.architectures.decoder import Decoder, block_tensor, block_weight
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.architectures.rope import describe_rope, proportional, rope_settings
from surefoot.convert.documents import Document, reading
from surefoot.convert.layout import ModelLayout, TensorRule, weight
from surefoot.errors import UnsupportedModelError

_DEFAULTS = {
    "vocab_size": 262_144,
    "max_position_embeddings": 131_072,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "sliding_window": 512,
    "hidden_size_per_layer_input": 256,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "rope_type": "proportional",
        "partial_rotary_factor": 0.25,
        "rope_theta": 1e6,
    },
}
_UNIFIED = {
    "max_position_embeddings": 262_144,
    "sliding_window": 1024,
    "hidden_size_per_layer_input": 0,
}


def describe_gemma4_unified(config: Document) -> ModelLayout:
    return describe_gemma4(config.with_defaults(_UNIFIED))


def describe_assistant(config: Document) -> ModelLayout:
    """A few narrow layers that guess tokens for a Gemma 4, from its hidden states and its cache."""
    layout = describe_gemma4(config.with_defaults({"hidden_size_per_layer_input": 0}), borrows=True)
    width, model_width = config.count("hidden_size"), config.count("backbone_hidden_size")
    projections = [
        weight("nextn.pre_projection", "model.pre_projection", width, 2 * model_width),
        weight("nextn.post_projection", "model.post_projection", model_width, width),
    ]
    metadata = {"embedding_length_out": model_width, "nextn_predict_layers": layout.block_count}
    return replace(
        layout,
        architecture="gemma4-assistant",
        metadata=layout.metadata | metadata,
        model_rules=layout.model_rules + projections,
        # Those only narrow down which logits are computed.
        usual_name=lambda name: None if "masked_embedding." in name else layout.usual_name(name),
    )


def describe_gemma4(config: Document, *, borrows: bool = False) -> ModelLayout:
    """If it `borrows`, no layer has a cache of its own."""
    decoder = gemma.gemma_decoder(config, _DEFAULTS)
    config, blocks = decoder.config, decoder.blocks
    gemma.add_local_rope_and_softcap(decoder)
    keys_as_values = bool(config.optional("attention_k_eq_v", bool))
    heads = add_heads(decoder, has_own_kv_heads=keys_as_values)
    shared = (
        blocks if borrows else config.count("num_kv_shared_layers", 0, least=0, most=blocks - 1)
    )
    decoder.metadata |= {
        "attention.sliding_window": config.count("sliding_window"),
        "attention.shared_kv_layers": shared,
    }
    ffn_widths = [decoder.ffn_width] * blocks
    if config.optional("use_double_wide_mlp", bool):
        ffn_widths[blocks - shared :] = [2 * config.count("intermediate_size", most=2**30)] * shared
        decoder.metadata["feed_forward_length"] = ffn_widths
    input_tables, input_rules = _per_layer_inputs(decoder)
    common = [
        *gemma.sandwich_norms(decoder),
        *input_rules,
        *(_experts(decoder) if config.optional("enable_moe_block", bool) else ()),
        block_tensor("layer_output_scale.weight", "layer_scalar", 1),
    ]

    def block(index: int) -> list[TensorRule]:
        head_size = heads.size(index)
        query, key, value, output = decoder.attention(head_size, heads.kv_heads[index])
        query_norm, key_norm = decoder.head_norms(head_size)
        keys_are_values = keys_as_values and not heads.sliding[index]
        cached = [key, key_norm] if keys_are_values else [key, key_norm, value]
        if index >= blocks - shared:  # These are never run, but the releases hold them.
            cached = [replace(rule, optional=True) for rule in cached]
        feed_forward = decoder.feed_forward(ffn_widths[index])
        return [*common, query, query_norm, *cached, output, *feed_forward]

    settings = rope_settings(config, "full_attention")
    rope = describe_rope(settings, heads.full_size, {"proportional": proportional})
    layout = decoder.layout("gemma4", rope, block)
    return replace(layout, model_rules=layout.model_rules + input_tables)


@dataclass(frozen=True)
class Heads:
    sliding: list[bool]  # For each layer, as is the next.
    kv_heads: list[int]
    window_size: int
    full_size: int

    def size(self, layer: int) -> int:
        return self.window_size if self.sliding[layer] else self.full_size


def add_heads(decoder: Decoder, *, has_own_kv_heads: bool) -> Heads:
    """The flag says whether an older config's count of them in full layers holds."""
    # As in transformers, the last layer sees everything whatever the config says.
    sliding = [*decoder.sliding_layers(period=6)[:-1], False]
    full_size, full_kv_heads = _full_layer_heads(decoder, sliding, has_own_kv_heads)
    decoder.metadata |= {
        "attention.sliding_window_pattern": sliding,
        "attention.key_length": full_size,
        "attention.value_length": full_size,
        "attention.key_length_swa": decoder.head_size,
        "attention.value_length_swa": decoder.head_size,
        "rope.dimension_count_swa": decoder.head_size,
    }
    kv_heads = [decoder.kv_heads if slides else full_kv_heads for slides in sliding]
    if full_kv_heads != decoder.kv_heads:
        decoder.metadata["attention.head_count_kv"] = kv_heads
    return Heads(sliding, kv_heads, decoder.head_size, full_size)


def _full_layer_heads(
    decoder: Decoder, sliding: list[bool], has_own_kv_heads: bool
) -> tuple[int, int]:
    """Their size, and how many hold keys. Newer configs list these for each layer."""
    config = decoder.config
    if "per_layer_config" not in config.fields:
        kv_heads = decoder.kv_heads
        if has_own_kv_heads:
            kv_heads = config.count("num_global_key_value_heads", kv_heads)
        return config.count("global_head_dim", 512), kv_heads

    listed = config.section("per_layer_config")
    with reading(listed.origin):
        changes = {int(key): listed.section(key).fields for key in listed.fields}
    last = Document(listed.origin, changes.get(len(sliding) - 1, {}))
    alike = all(changes.get(i, {}) == ({} if s else last.fields) for i, s in enumerate(sliding))
    if not alike or last.fields.keys() - {"head_dim", "num_key_value_heads"}:
        raise UnsupportedModelError(
            f"{listed.origin} is not supported; it may set only head_dim and num_key_value_heads, "
            "alike for all layers with full attention"
        )
    size = last.count("head_dim", decoder.head_size)
    return size, last.count("num_key_value_heads", decoder.kv_heads)


def _per_layer_inputs(decoder: Decoder) -> tuple[list[TensorRule], list[TensorRule]]:
    """The model's rules, and each block's."""
    size = decoder.config.count("hidden_size_per_layer_input", 0, least=0)
    if not size:
        decoder.metadata["embedding_length_per_layer_input"] = 0
        return [], []
    decoder.config.require("vocab_size_per_layer_input", decoder.vocab_size)
    shape = decoder.vocab_size, decoder.blocks * size
    table = weight("per_layer_token_embd", "model.embed_tokens_per_layer", *shape)
    projections, block = per_layer_projections(decoder, size)
    return [table, *projections], block


def per_layer_projections(decoder: Decoder, size: int) -> tuple[list[TensorRule], list[TensorRule]]:
    """The same without a table of tokens."""
    decoder.metadata["embedding_length_per_layer_input"] = size
    width, together = decoder.width, decoder.blocks * size
    tables = [
        weight("per_layer_model_proj", "model.per_layer_model_projection", together, width),
        weight("per_layer_proj_norm", "model.per_layer_projection_norm", size),
    ]
    return tables, [
        block_weight("inp_gate", "per_layer_input_gate", size, width),
        block_weight("proj", "per_layer_projection", width, size),
        decoder.norm("post_norm", "post_per_layer_input_norm"),
    ]


def _experts(decoder: Decoder) -> list[TensorRule]:
    config = decoder.config
    inner = config.count(config.spelling("moe_intermediate_size", "expert_intermediate_size"))
    decoder.metadata["expert_feed_forward_length"] = inner
    experts = Experts(decoder, inner, "experts")
    return [
        experts.router("router.proj"),
        block_tensor("ffn_gate_inp.scale", "router.scale", decoder.width),
        *experts.fused(),
        block_tensor("ffn_down_exps.scale", "router.per_expert_scale", experts.count),
        decoder.norm("pre_ffw_norm_2", "pre_feedforward_layernorm_2"),
        decoder.norm("post_ffw_norm_1", "post_feedforward_layernorm_1"),
        decoder.norm("post_ffw_norm_2", "post_feedforward_layernorm_2"),
    ]
