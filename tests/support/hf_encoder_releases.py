"""What sets publishers' embedding models apart from the encoders that transformers saves."""

import torch

from support.hf_bert import add_dense, add_modules
from support.hf_building import random_weight
from support.hf_models import edit_json
from support.hf_releases import add_nomic_settings, edited_tensors

_EXPERTS, _USED = 4, 2


def add_mean_pooling(folder, _):
    add_modules(folder, {"pooling_mode": "mean"}, "Normalize")


def add_gemmas_modules(folder, model):
    width = model.config.hidden_size
    add_modules(folder, {"pooling_mode": "mean"}, "Dense", "Dense", "Normalize")
    add_dense(folder / "2_Dense", width, 4 * width, "Identity", bias=False)
    add_dense(folder / "3_Dense", 4 * width, width, "Identity", bias=False)


def add_experts(folder, model, bias_gain=0):
    """Makes it Nomic Embed 2's kind, which transformers lacks. So we write its feed-forwards here,
    and llama.cpp vouches for them."""
    width, inner = model.config.hidden_size, model.config.intermediate_size
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if ".mlp." in name]:
            del tensors[name]
        for index, layer in enumerate(model.layers):
            prefix, attention = f"encoder.layers.{index}.", layer.self_attn
            inputs = [attention.q_proj, attention.k_proj, attention.v_proj]
            for linear in (*inputs, attention.o_proj):
                linear.bias = torch.nn.Parameter(random_weight("bias", torch.empty(width)))
            tensors[f"{prefix}attn.Wqkv.bias"] = torch.cat([linear.bias for linear in inputs])
            tensors[f"{prefix}attn.out_proj.bias"] = attention.o_proj.bias.clone()
            layer.mlp = _Experts(width, inner, bias_gain) if index % 2 else _Plain(width, inner)
            tensors |= {f"{prefix}mlp.{name}": each for name, each in layer.mlp.weights.items()}
    add_nomic_settings(folder, model)
    edit_json(
        folder / "config.json",
        **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], True),
        activation_function="gelu",
        moe_every_n_layers=2,
        moe_top_k=_USED,
        num_experts=_EXPERTS,
    )


def add_biased_experts(folder, model):
    add_experts(folder, model, bias_gain=1)


def _random_weights(shapes):
    return {name: random_weight(name, torch.empty(shape)) for name, shape in shapes.items()}


class _Plain(torch.nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        up = {"fc1.weight": (inner, width), "fc1.bias": (inner,)}
        self.weights = _random_weights(up | {"fc2.weight": (width, inner), "fc2.bias": (width,)})

    def forward(self, x):
        up, up_bias, down, down_bias = self.weights.values()
        return torch.nn.functional.gelu(x @ up.T + up_bias) @ down.T + down_bias


class _Experts(torch.nn.Module):
    def __init__(self, width, inner, bias_gain):
        super().__init__()
        self.weights = _random_weights(
            {
                "router.layer.weight": (_EXPERTS, width),
                "experts.mlp.w1": (_EXPERTS * inner, width),
                "experts.mlp.w2": (_EXPERTS * inner, width),
                "experts.bias": (width,),
            }
        )
        self.weights["experts.bias"] *= bias_gain

    def forward(self, x):
        router, ups, downs, bias = self.weights.values()
        shares = (x[0] @ router.T).softmax(-1)
        kept, chosen = torch.topk(shares, _USED)
        shares = torch.zeros_like(shares).scatter(1, chosen, kept)
        hidden = torch.nn.functional.gelu(x[0] @ ups.T).unflatten(1, (_EXPERTS, -1))
        return ((hidden * shares[..., None]).flatten(1) @ downs + bias)[None]
