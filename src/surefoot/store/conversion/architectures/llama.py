"""Llama, and Mistral, which is Llama as long as its sliding window never slides."""

from dataclasses import replace
from functools import partial

from surefoot.errors import ModelWarning, UnsupportedModelError
from surefoot.store.conversion.architectures.rope import describe_rope, pair_adjacent_rows
from surefoot.store.conversion.documents import Document
from surefoot.store.conversion.layout import ModelLayout, TensorRule
from surefoot.warn import warn

# What transformers assumes where a Mistral config is silent.
_MISTRAL_DEFAULTS = {
    "max_position_embeddings": 131_072,
    "num_key_value_heads": 8,
    "sliding_window": 4096,
}


def describe_mistral(config: Document) -> ModelLayout:
    config = replace(config, fields=_MISTRAL_DEFAULTS | config.fields)
    context = config.count("max_position_embeddings")
    window = config.count("sliding_window", context)
    layout = describe_llama(config)
    if window >= context:
        return layout
    warn(
        f"{config.origin} sets a sliding window of {window} tokens, so the model's context is cut "
        f"from {context} to {window}, within which its answers are exact",
        ModelWarning,
    )
    return replace(layout, metadata={**layout.metadata, "context_length": window})


def describe_llama(config: Document) -> ModelLayout:
    _refuse_variants(config)
    vocab_size = config.count("vocab_size")
    width = config.count("hidden_size")
    ffn_width = config.count("intermediate_size")
    blocks = config.count("num_hidden_layers")
    heads = config.count("num_attention_heads")
    kv_heads = config.count("num_key_value_heads", heads)
    head_size = config.count("head_dim", width // heads)
    rope_metadata, rope_tensors = describe_rope(config, head_size)
    tied = bool(config.optional("tie_word_embeddings", bool))

    attention = [
        _rotated(_weight("attn_q", "self_attn.q_proj", heads * head_size, width), head_size),
        _rotated(_weight("attn_k", "self_attn.k_proj", kv_heads * head_size, width), head_size),
        _weight("attn_v", "self_attn.v_proj", kv_heads * head_size, width),
        _weight("attn_output", "self_attn.o_proj", width, heads * head_size),
    ]
    feed_forward = [
        _weight("ffn_gate", "mlp.gate_proj", ffn_width, width),
        _weight("ffn_up", "mlp.up_proj", ffn_width, width),
        _weight("ffn_down", "mlp.down_proj", width, ffn_width),
    ]
    return ModelLayout(
        architecture="llama",
        vocab_size=vocab_size,
        metadata={
            "vocab_size": vocab_size,
            "context_length": config.count("max_position_embeddings", 2048),
            "embedding_length": width,
            "feed_forward_length": ffn_width,
            "block_count": blocks,
            "attention.head_count": heads,
            "attention.head_count_kv": kv_heads,
            "attention.key_length": head_size,
            "attention.value_length": head_size,
            "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
            **rope_metadata,
        },
        model_rules=[
            # A tied matrix may be saved under either of its names.
            TensorRule(
                "token_embd.weight",
                "model.embed_tokens.weight",
                (vocab_size, width),
                fallback="lm_head.weight" if tied else None,
            ),
            TensorRule("output_norm.weight", "model.norm.weight", (width,)),
            TensorRule("output.weight", "lm_head.weight", (vocab_size, width), optional=tied),
        ],
        block_count=blocks,
        block_rules=[
            _weight("attn_norm", "input_layernorm", width),
            *attention,
            *(map(_bias_of, attention) if config.optional("attention_bias", bool) else ()),
            _weight("ffn_norm", "post_attention_layernorm", width),
            *feed_forward,
            *(map(_bias_of, feed_forward) if config.optional("mlp_bias", bool) else ()),
        ],
        computed=rope_tensors,
        # Old checkpoints saved this derived table.
        usual_name=lambda name: None if name.endswith(".rotary_emb.inv_freq") else name,
    )


def _refuse_variants(config: Document) -> None:
    activation = config.optional("hidden_act", str) or "silu"
    if activation not in ("silu", "swish"):
        raise UnsupportedModelError(
            f"{config.origin} asks for the activation {activation!r}; only silu is supported"
        )
    classes = config.optional("architectures", list)
    if classes and not any(str(name).endswith("ForCausalLM") for name in classes):
        raise UnsupportedModelError(
            f"{config.origin} describes a {classes[0]}; use a causal language model"
        )


def _weight(target: str, source: str, *shape: int) -> TensorRule:
    return TensorRule(f"blk.{{}}.{target}.weight", f"model.layers.{{}}.{source}.weight", shape)


def _rotated(rule: TensorRule, head_size: int) -> TensorRule:
    reorder = partial(pair_adjacent_rows, head_size=head_size)
    return replace(rule, transform=reorder, row_group=head_size)


def _bias_of(weight: TensorRule) -> TensorRule:
    return replace(
        weight,
        target=weight.target.removesuffix("weight") + "bias",
        source=weight.source.removesuffix("weight") + "bias",
        shape=weight.shape[:1],
        optional=True,  # transformers takes a missing bias as zero.
    )
