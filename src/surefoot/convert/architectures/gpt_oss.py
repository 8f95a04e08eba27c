"""gpt-oss, with its experts in MXFP4, as released, or in floats."""

from dataclasses import replace
from functools import partial

from surefoot.convert.architectures.decoder import Decoder, block_tensor
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.architectures.rope import USUAL_SCALINGS, yarn
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, TensorRule, with_biases
from surefoot.convert.tensors import Tensor, mapped, picked_rows, transposed

_DEFAULTS = {
    "max_position_embeddings": 131_072,
    "head_dim": 64,
    "num_key_value_heads": 8,
    "num_experts_per_tok": 4,
    "rms_norm_eps": 1e-5,
    "sliding_window": 128,
    "rope_theta": 150_000,
    "rope_parameters": {
        "rope_type": "yarn",
        "factor": 32,
        "beta_fast": 32,
        "beta_slow": 1,
        "original_max_position_embeddings": 4096,
    },
}


def describe_gpt_oss(config: Document) -> ModelLayout:
    decoder = Decoder(config, _DEFAULTS)
    config.require("attention_bias", True)
    config.require("swiglu_limit", 7.0)
    config.require("swiglu_alpha", 1.702)
    decoder.add_window(period=2)
    width, inner = decoder.width, decoder.ffn_width
    decoder.metadata["expert_feed_forward_length"] = inner
    experts = Experts(decoder, inner)
    feed_forward = [
        *with_biases(experts.router("mlp.router")),
        *_expert_rules("gate", "gate_up", (experts.count, 2 * inner, width), alternate=0),
        *_expert_rules("up", "gate_up", (experts.count, 2 * inner, width), alternate=1),
        *_expert_rules("down", "down", (experts.count, width, inner)),
    ]
    sinks = block_tensor("attn_sinks.weight", "self_attn.sinks", decoder.heads)
    attention = [*with_biases(*decoder.attention()), sinks]
    block = decoder.block(attention, feed_forward, "post_attention_norm")
    rope = decoder.rope({**USUAL_SCALINGS, "yarn": partial(yarn, rounds_ramp=False)})
    return decoder.layout("gpt-oss", rope, block, has_biases=True)


def _expert_rules(
    target: str, source: str, shape: tuple[int, int, int], alternate: int | None = None
) -> list[TensorRule]:
    """The weight and the bias. With `alternate`, every second output is taken, from that one."""
    count, outputs, inputs = shape
    target, source = f"ffn_{target}_exps", f"mlp.experts.{source}_proj"
    floats = block_tensor(f"{target}.weight", source, count, inputs, outputs).viewed(transposed)
    packed = block_tensor(f"{target}.weight", f"{source}_blocks", *shape)
    bias = block_tensor(f"{target}.bias", f"{source}_bias", count, outputs)
    if alternate is not None:

        def rows(tensor: Tensor) -> Tensor:
            return picked_rows(
                tensor, lambda row: 2 * row + alternate, (count, outputs // 2, inputs)
            )

        def columns(tensor: Tensor) -> Tensor:
            return mapped(tensor, lambda part: part[:, alternate::2], (count, outputs // 2))

        floats, packed, bias = floats.viewed(rows), packed.viewed(rows), bias.viewed(columns)
    return [replace(floats, fallback=packed), bias]
