"""Experts as DeepSeek arranges them, which GLM and Nemotron follow: chosen by groups and with a
bias, scaled, and beside a shared one."""

from gguf import ExpertGatingFuncType

from surefoot.convert.architectures.decoder import Decoder, block_tensor
from surefoot.convert.architectures.experts import Experts
from surefoot.convert.layout import TensorRule
from surefoot.errors import ModelFileError


def add_groups(decoder: Decoder, experts: Experts) -> None:
    config = decoder.config
    groups = config.count("n_group", 1, most=experts.count)
    if experts.count % groups:
        raise ModelFileError(
            f"n_group in {config.origin} is {groups}; it must divide the {experts.count} experts"
        )
    decoder.metadata |= {
        "expert_group_count": groups,
        "expert_group_used_count": config.count("topk_group", 1, most=groups),
    }


def sigmoid_router(decoder: Decoder, experts: Experts, module: str = "mlp") -> list[TensorRule]:
    """Records the rule in the decoder's metadata."""
    config = decoder.config
    config.require("scoring_func", "sigmoid")
    config.require("topk_method", "noaux_tc")
    add_groups(decoder, experts)
    decoder.metadata |= {
        "expert_gating_func": int(ExpertGatingFuncType.SIGMOID),
        "expert_weights_norm": bool(config.optional("norm_topk_prob", bool)),
        "expert_weights_scale": config.number("routed_scaling_factor", 1),
    }
    bias = block_tensor("exp_probs_b.bias", f"{module}.gate.e_score_correction_bias", experts.count)
    return [experts.router(f"{module}.gate"), bias]


def routed_and_shared(decoder: Decoder) -> tuple[Experts, list[TensorRule]]:
    """The rules are for all but the router. Shared experts are stored as one wider one."""
    config = decoder.config
    inner = config.count("moe_intermediate_size")
    shared = config.count("n_shared_experts")
    decoder.metadata |= {"expert_feed_forward_length": inner, "expert_shared_count": shared}
    experts = Experts(decoder, inner)
    wide = decoder.feed_forward(shared * inner, "_shexp", "mlp.shared_experts")
    return experts, [*experts.apart(), *wide]


def dense_layers(decoder: Decoder) -> int:
    """Records how many layers come before the first with experts."""
    config = decoder.config
    config.require("moe_layer_freq", 1)
    count = config.count("first_k_dense_replace", 0, least=0)
    if kinds := config.optional("mlp_layer_types", list):
        count = kinds.count("dense")
        config.require("mlp_layer_types", ["dense"] * count + ["sparse"] * (len(kinds) - count))
    decoder.metadata["leading_dense_block_count"] = count
    return count
