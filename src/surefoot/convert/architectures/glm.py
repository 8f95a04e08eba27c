"""GLM-4, and GLM-4.5 to 4.7 with their experts. GLM-4.7-Flash is in deepseek.py."""

from surefoot.convert.architectures.decoder import Decoder, block_weight
from surefoot.convert.architectures.predictor import with_trailing_predictor
from surefoot.convert.architectures.routing import dense_layers, routed_and_shared, sigmoid_router
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule, with_biases

_GLM = {"max_position_embeddings": 131_072, "partial_rotary_factor": 0.5}
_GLM4 = _GLM | {
    "num_key_value_heads": 2,
    "head_dim": 128,
    "rms_norm_eps": 1.5625e-7,
    "attention_bias": True,
}
_GLM4_MOE = _GLM | {
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "num_experts_per_tok": 8,
    "n_shared_experts": 1,
    "first_k_dense_replace": 1,
    "norm_topk_prob": True,
}


def describe_glm4(config: Document) -> ModelLayout:
    decoder = Decoder(config, _GLM4)
    feed_forward = [
        block_weight("ffn_up", "mlp.gate_up_proj", 2 * decoder.ffn_width, decoder.width),
        decoder.feed_forward()[-1],
    ]
    block = [
        *decoder.block(_attention(decoder), feed_forward),
        decoder.norm("post_attention_norm", "post_self_attn_layernorm"),
        decoder.norm("post_ffw_norm", "post_mlp_layernorm"),
    ]
    return decoder.layout("glm4", decoder.rope(may_be_partial=True), block, has_biases=True)


def describe_glm4_moe(config: Document) -> ModelLayout:
    decoder = Decoder(config, _GLM4_MOE)
    attention = _attention(decoder)
    if config.optional("use_qk_norm", bool):
        attention += decoder.head_norms()
    experts, matrices = routed_and_shared(decoder)
    dense, sparse = (
        decoder.block(attention, each, "post_attention_norm")
        for each in (decoder.feed_forward(), sigmoid_router(decoder, experts) + matrices)
    )
    dense_count = dense_layers(decoder)
    layout = decoder.layout(
        "glm4moe",
        decoder.rope(may_be_partial=True),
        lambda block: dense if block < dense_count else sparse,
        has_biases=True,
    )
    return with_trailing_predictor(layout, decoder, sparse)


def _attention(decoder: Decoder) -> list[TensorRule]:
    *inputs, output = decoder.attention()
    has_biases = decoder.config.optional("attention_bias", bool)
    return [*(with_biases(*inputs) if has_biases else inputs), output]
