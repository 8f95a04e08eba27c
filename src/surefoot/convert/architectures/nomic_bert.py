"""Nomic's BERT, with RoPE and a gated feed-forward. Its own code names the settings as GPT-2's."""

from surefoot.convert.architectures.bert import ENCODER_CLASSES, encoder_name, token_tables
from surefoot.convert.architectures.decoder import require_class
from surefoot.convert.architectures.rope import UNSCALED, describe_rope, rope_settings
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule, weight, with_biases

_REQUIRED = {
    "moe_every_n_layers": 0,
    "activation_function": "swiglu",
    "hidden_act": "silu",
    "causal": False,
    "prenorm": False,
    "parallel_block": False,
    "use_rms_norm": False,
    "qkv_proj_bias": False,
    "mlp_fc1_bias": False,
    "mlp_fc2_bias": False,
    "rotary_emb_fraction": 1,
    "rotary_emb_interleaved": False,
    "rotary_emb_scale_base": None,
}


def describe_nomic_bert(config: Document) -> ModelLayout:
    require_class(config, *ENCODER_CLASSES)
    for key, value in _REQUIRED.items():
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

    def part(target: str, source: str, *shape: int) -> TensorRule:
        return weight(f"blk.{{}}.{target}", f"encoder.layers.{{}}.{source}", *shape)

    block = [
        part("attn_qkv", "attn.Wqkv", 3 * width, width),
        part("attn_output", "attn.out_proj", width, width),
        *with_biases(part("attn_output_norm", "norm1", width)),
        part("ffn_up", "mlp.fc11", inner, width),
        part("ffn_gate", "mlp.fc12", inner, width),
        part("ffn_down", "mlp.fc2", width, inner),
        *with_biases(part("layer_output_norm", "norm2", width)),
    ]
    return ModelLayout(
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
