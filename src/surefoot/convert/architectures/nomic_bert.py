"""Nomic's BERT, with RoPE, and a gated feed-forward or experts. Its settings have GPT-2's names."""

from dataclasses import replace

from surefoot.convert.architectures.bert import ENCODER_CLASSES, encoder_name, token_tables
from surefoot.convert.architectures.decoder import require_class
from surefoot.convert.architectures.rope import UNSCALED, describe_rope, rope_settings
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule, weight, with_biases
from surefoot.convert.tensors import transposed

_REQUIRED = {
    "causal": False,
    "prenorm": False,
    "parallel_block": False,
    "use_rms_norm": False,
    "rotary_emb_fraction": 1,
    "rotary_emb_interleaved": False,
    "rotary_emb_scale_base": None,
}
_BIASES = ("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias")
_GATED = {"activation_function": "swiglu", "hidden_act": "silu", **dict.fromkeys(_BIASES, False)}
_WITH_EXPERTS = {
    "activation_function": "gelu",
    "expert_choice_router": False,
    "ffn_div": 1,
    "moe_normalize_expert_weights": False,
    "num_shared_experts": 0,
    **dict.fromkeys(_BIASES, True),
}
# Nomic Embed 2's config says 2048, although it was trained on 512.
_OVERSTATED_CONTEXTS = {2048: 512}


def describe_nomic_bert(config: Document) -> ModelLayout:
    require_class(config, *ENCODER_CLASSES)
    period = config.count("moe_every_n_layers", 0, least=0)
    for key, value in (_REQUIRED | (_WITH_EXPERTS if period else _GATED)).items():
        config.require(key, value)
    vocab_size = config.count("vocab_size")
    width = config.count(config.spelling("hidden_size", "n_embd"))
    inner = config.count(config.spelling("intermediate_size", "n_inner"))
    blocks = config.count(config.spelling("num_hidden_layers", "n_layer"))
    heads = config.count(config.spelling("num_attention_heads", "n_head"))
    epsilon = config.number(config.spelling("layer_norm_eps", "layer_norm_epsilon"), 1e-12)
    types = config.count("type_vocab_size", 2)
    # n_positions counts on dynamic scaling, which GGUF does not have.
    context = config.count(
        config.spelling("max_trained_positions", "max_position_embeddings"), 2048
    )
    base = {"rope_theta": config.number("rotary_emb_base", 1000)}
    rope = describe_rope(rope_settings(config.with_defaults(base)), width // heads, UNSCALED)

    block = [
        *_attention(width),
        *_norms(width),
        _part("ffn_up", "mlp.fc11", inner, width),
        _part("ffn_gate", "mlp.fc12", inner, width),
        _part("ffn_down", "mlp.fc2", width, inner),
    ]
    gated = ModelLayout(
        architecture="nomic-bert",
        vocab_size=vocab_size,
        metadata={
            "context_length": context,
            "embedding_length": width,
            "feed_forward_length": inner,
            "block_count": blocks,
            "attention.head_count": heads,
            "attention.key_length": rope.size,
            "attention.value_length": rope.size,
            "attention.layer_norm_epsilon": epsilon,
            "attention.causal": False,
            **rope.metadata,
        },
        model_rules=[
            *token_tables(vocab_size, types, width),
            *with_biases(weight("token_embd_norm", "emb_ln", width)),
        ],
        block_count=blocks,
        block_rules=lambda _: block,
        usual_name=encoder_name,
        tokenizer_metadata={"token_type_count": types},
    )
    if not period:
        return gated
    if config.optional("n_positions", int) == context:
        gated.metadata["context_length"] = _OVERSTATED_CONTEXTS.get(context, context)
    return _with_experts(gated, config, period, width, inner)


def _part(target: str, source: str, *shape: int) -> TensorRule:
    return weight(f"blk.{{}}.{target}", f"encoder.layers.{{}}.{source}", *shape)


def _attention(width: int) -> list[TensorRule]:
    return [
        _part("attn_qkv", "attn.Wqkv", 3 * width, width),
        _part("attn_output", "attn.out_proj", width, width),
    ]


def _norms(width: int) -> list[TensorRule]:
    return with_biases(
        _part("attn_output_norm", "norm1", width), _part("layer_output_norm", "norm2", width)
    )


def _with_experts(
    gated: ModelLayout, config: Document, period: int, width: int, inner: int
) -> ModelLayout:
    """The second layer of each period has them. No feed-forward has a gate."""
    count = config.count("num_experts")
    module = "encoder.layers.{}.mlp.experts"

    def stack(target: str, source: str) -> TensorRule:
        rule = TensorRule(f"blk.{{}}.{target}.weight", f"{module}.{source}", (count * inner, width))
        return rule.viewed(lambda tensor: replace(tensor, shape=(count, inner, width)))

    common = with_biases(*_attention(width)) + _norms(width)
    plain = with_biases(
        _part("ffn_up", "mlp.fc1", inner, width), _part("ffn_down", "mlp.fc2", width, inner)
    )
    experts = [
        _part("ffn_gate_inp", "mlp.router.layer", count, width).in_f32(),
        stack("ffn_up_exps", "mlp.w1"),
        stack("ffn_down_exps", "mlp.w2").viewed(transposed),
        # llama.cpp drops this, and would refuse a file that had it as a tensor.
        TensorRule("blk.{}.expert_output_bias", f"{module}.bias", (width,), optional=True),
    ]
    settings = {
        "expert_count": count,
        "expert_used_count": config.count("moe_top_k", most=count),
        "moe_every_n_layers": period,
    }
    return replace(
        gated,
        architecture="nomic-bert-moe",
        metadata=gated.metadata | settings,
        block_rules=lambda index: common + (experts if index % period == 1 else plain),
        is_setting=lambda name: name.endswith(".expert_output_bias"),
    )
