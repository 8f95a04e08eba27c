"""What sets a publisher's checkpoint apart from the one that transformers saves."""

import re
from contextlib import contextmanager

import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.hf_models import edit_json

_LAYERS = "model.language_model.layers"


@contextmanager
def edited_tensors(folder):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    yield tensors
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)


def fuse_experts(folder, model):
    """All of a layer's experts in two tensors, as transformers has them in memory."""
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if ".experts." in name]:
            del tensors[name]
        tensors |= {name: w for name, w in model.state_dict().items() if ".experts." in name}


def add_token_prediction(folder, model):
    """Qwen3.5's layer for multi-token prediction, which transformers does not save."""
    config = model.config.text_config
    width, last = config.hidden_size, f"{_LAYERS}.{config.num_hidden_layers - 1}."
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if name.startswith(last)]:
            like = tensors[name]
            tensors[name.replace(last, "mtp.layers.0.")] = like.std() * torch.randn_like(like)
        tensors["mtp.fc.weight"] = torch.randn(width, 2 * width) / (2 * width) ** 0.5
        for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            tensors[f"mtp.{norm}.weight"] = 0.25 * torch.randn(width)


def add_unused_keys(folder, model):
    """Gemma 4's layers that share a cache come with key and value weights all the same."""
    config = model.config.text_config
    kinds = config.layer_types
    with edited_tensors(folder) as tensors:
        for layer in range(len(kinds) - config.num_kv_shared_layers, len(kinds)):
            for part in ("k_proj", "v_proj", "k_norm"):
                alike = tensors[f"{_LAYERS}.{kinds.index(kinds[layer])}.self_attn.{part}.weight"]
                tensors[f"{_LAYERS}.{layer}.self_attn.{part}.weight"] = torch.randn_like(alike)


def pack_mxfp4(folder, model):
    """Gives gpt-oss random MXFP4 experts, and `model` their values."""
    lowest_exponents = {"gate_up_proj": 123, "down_proj": 118}
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
            experts, inputs, outputs = tensors.pop(name).shape
            shape, lowest = (experts, outputs, inputs // 32), lowest_exponents[name.split(".")[-1]]
            blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            scales = torch.randint(lowest, lowest + 3, shape, dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
            model.get_parameter(name).copy_(values)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})


def add_nomic_settings(folder, model):
    """Nomic's own code reads these."""
    config = model.config
    edit_json(
        folder / "config.json",
        n_embd=config.hidden_size,
        n_head=config.num_attention_heads,
        n_inner=config.intermediate_size,
        n_layer=config.num_hidden_layers,
        n_positions=8192,
        max_trained_positions=2048,
        layer_norm_epsilon=config.layer_norm_eps,
        activation_function="swiglu",
        causal=False,
        prenorm=False,
        qkv_proj_bias=False,
        mlp_fc1_bias=False,
        mlp_fc2_bias=False,
        rotary_emb_base=1000,
        rotary_emb_fraction=1.0,
        rotary_emb_interleaved=False,
        rotary_emb_scale_base=None,
        rotary_scaling_factor=None,
    )
