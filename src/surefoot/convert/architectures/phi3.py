"""Phi-3 and Phi-4, whose projections of one input are stored as one matrix."""

from surefoot.convert.architectures.decoder import Decoder, block_weight
from surefoot.convert.architectures.rope import longrope, unscaled
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout

_DEFAULTS = {
    "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}
# The first releases had two other names for LongRoPE.
_SCALINGS = {"default": unscaled, "longrope": longrope, "su": longrope, "yarn": longrope}


def describe_phi3(config: Document) -> ModelLayout:
    decoder = Decoder(config, _DEFAULTS)
    rope = decoder.rope(_SCALINGS, may_be_partial=True)
    decoder.metadata |= {
        "rope.scaling.original_context_length": rope.trained_context,
        "attention.sliding_window": config.count("sliding_window", 0, least=0),
    }
    projections = (decoder.heads + 2 * decoder.kv_heads) * decoder.head_size
    attention = [
        block_weight("attn_qkv", "self_attn.qkv_proj", projections, decoder.width),
        decoder.attention()[-1],
    ]
    feed_forward = [
        block_weight("ffn_up", "mlp.gate_up_proj", 2 * decoder.ffn_width, decoder.width),
        decoder.feed_forward()[-1],
    ]
    return decoder.layout("phi3", rope, decoder.block(attention, feed_forward))
