"""What sets the releases of hf_decoders.py's families apart from what transformers saves."""

import torch

from support.hf_models import edit_json
from support.hf_releases import edited_tensors


def _add_prediction(tensors, config, layer, projection):
    """A layer like the last, and the product before it."""
    width, last = config.hidden_size, f"model.layers.{config.num_hidden_layers - 1}."
    for name in [name for name in tensors if name.startswith(last)]:
        like = tensors[name]
        tensors[name.replace(last, layer)] = like.mean() + like.std() * torch.randn_like(like)
    tensors[projection] = torch.randn(width, 2 * width) / (2 * width) ** 0.5


def add_trailing_prediction(folder, model):
    """GLM's layer for multi-token prediction, with its copies of the embedding and the output."""
    config = model.config
    own = f"model.layers.{config.num_hidden_layers}."
    with edited_tensors(folder) as tensors:
        _add_prediction(tensors, config, own, f"{own}eh_proj.weight")
        for norm in ("enorm", "hnorm", "shared_head.norm"):
            tensors[f"{own}{norm}.weight"] = 1 + 0.25 * torch.randn(config.hidden_size)
        tensors[f"{own}embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
        tensors[f"{own}shared_head.head.weight"] = tensors["lm_head.weight"].clone()


def add_qwen_prediction(folder, model):
    with edited_tensors(folder) as tensors:
        _add_prediction(tensors, model.config, "mtp.layers.0.", "mtp.fc.weight")
        for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            tensors[f"mtp.{norm}.weight"] = 0.25 * torch.randn(model.config.hidden_size)


def name_layers_as_granite(folder, model):
    names = {"linear_attention": "mamba", "full_attention": "attention"}
    edit_json(folder / "config.json", layer_types=[names[k] for k in model.config.layer_types])


def name_layers_as_nemotron(folder, model):
    """The releases spell them as letters, and those without experts have no keys for any."""
    pattern = model.config.hybrid_override_pattern
    changes = {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
    if "E" not in pattern:
        keys = ("num_experts_per_tok", "n_routed_experts", "n_group", "topk_group")
        changes |= dict.fromkeys(keys, ...)
    edit_json(folder / "config.json", **changes, layers_block_type=...)
