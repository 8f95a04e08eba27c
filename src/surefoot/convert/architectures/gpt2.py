"""GPT-2."""

from surefoot.convert.architectures.decoder import require_class, vocabulary_rules
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule, weight, with_biases
from surefoot.convert.tensors import transposed


def describe_gpt2(config: Document) -> ModelLayout:
    require_class(config, "LMHeadModel", "GPT2Model")
    config.require("activation_function", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")
    config.require("scale_attn_weights", True)
    config.require("scale_attn_by_inverse_layer_idx", False)
    config.require("add_cross_attention", False)
    vocab_size = config.count("vocab_size", 50_257)
    width = config.count("n_embd", 768)
    inner = config.count("n_inner", 4 * width)
    blocks = config.count("n_layer", 12)
    positions = config.count("n_positions", 1024)
    tied = config.optional("tie_word_embeddings", bool) is not False

    block = [
        *with_biases(weight("blk.{}.attn_norm", "h.{}.ln_1", width)),
        *_projection("attn_qkv", "attn.c_attn", width, 3 * width),
        *_projection("attn_output", "attn.c_proj", width, width),
        *with_biases(weight("blk.{}.ffn_norm", "h.{}.ln_2", width)),
        *_projection("ffn_up", "mlp.c_fc", width, inner),
        *_projection("ffn_down", "mlp.c_proj", inner, width),
    ]
    return ModelLayout(
        architecture="gpt2",
        vocab_size=vocab_size,
        metadata={
            "context_length": positions,
            "embedding_length": width,
            "feed_forward_length": inner,
            "block_count": blocks,
            "attention.head_count": config.count("n_head", 12),
            "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", 1e-5),
        },
        model_rules=[
            *vocabulary_rules("wte", vocab_size, width, tied),
            weight("position_embd", "wpe", positions, width).in_f32(),
            *with_biases(weight("output_norm", "ln_f", width)),
        ],
        block_count=blocks,
        block_rules=lambda _: block,
        usual_name=_usual_name,
    )


def _projection(target: str, source: str, inputs: int, outputs: int) -> list[TensorRule]:
    usual = weight(f"blk.{{}}.{target}", f"h.{{}}.{source}", outputs, inputs)
    stored = TensorRule(usual.target, usual.source, (inputs, outputs))
    return [stored.viewed(transposed), usual.bias()]


def _usual_name(stored: str) -> str | None:
    is_mask = stored.endswith((".attn.bias", ".attn.masked_bias"))  # Old checkpoints saved these.
    return None if is_mask else stored.removeprefix("transformer.")
