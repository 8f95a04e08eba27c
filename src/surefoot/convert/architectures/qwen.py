"""Qwen2, whose attention has biases, and Qwen3, which has a norm on each head instead."""

from surefoot.convert.architectures.decoder import Decoder
from surefoot.convert.architectures.experts import Experts, or_transposed
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout, with_biases

_QWEN = {"max_position_embeddings": 32_768, "sliding_window": 4096}
_QWEN3_MOE = _QWEN | {"num_key_value_heads": 4, "num_experts_per_tok": 8, "norm_topk_prob": False}


def describe_qwen2(config: Document) -> ModelLayout:
    decoder = Decoder(config, _QWEN)
    _heed_window(decoder)
    *inputs, output = decoder.attention()
    block = decoder.block([*with_biases(*inputs), output], decoder.feed_forward())
    return decoder.layout("qwen2", decoder.rope(), block, has_biases=True)


def describe_qwen3(config: Document) -> ModelLayout:
    decoder = Decoder(config, _QWEN | {"head_dim": 128})
    _heed_window(decoder)
    block = decoder.block(decoder.attention() + decoder.head_norms(), decoder.feed_forward())
    return decoder.layout("qwen3", decoder.rope(), block)


def describe_qwen3_moe(config: Document, *, may_be_transposed: bool = False) -> ModelLayout:
    decoder = Decoder(config, _QWEN3_MOE)
    decoder.config.require("norm_topk_prob", True)
    config.require("decoder_sparse_step", 1)
    config.require("mlp_only_layers", [])
    if config.optional("use_sliding_window", bool):
        decoder.cut_context_to_window()
    inner = decoder.metadata["expert_feed_forward_length"] = config.count("moe_intermediate_size")
    experts = Experts(decoder, inner)
    matrices = [*map(or_transposed, experts.apart())] if may_be_transposed else experts.apart()
    block = decoder.block(decoder.attention() + decoder.head_norms(), [experts.router(), *matrices])
    return decoder.layout("qwen3moe", decoder.rope(), block)


def _heed_window(decoder: Decoder) -> None:
    config = decoder.config
    if not config.optional("use_sliding_window", bool):
        return
    kinds = config.optional("layer_types", list)
    full_layers = config.count("max_window_layers", 28, least=0)
    if "sliding_attention" in kinds if kinds else full_layers < decoder.blocks:
        decoder.cut_context_to_window()
