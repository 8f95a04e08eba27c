"""Which of a GGUF model's matrices a transformers module became, and how it was rearranged.

A conversion knows that from config.json. An adapter comes without one, so here it follows from the
GGUF file. A test holds this against peft for every family.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from surefoot.convert.architectures.decoder import usual_name
from surefoot.convert.architectures.gemma import QUERY_FACTOR
from surefoot.convert.architectures.qwen35 import inputs_by_kind
from surefoot.convert.architectures.rope import pair_adjacent_rows
from surefoot.convert.layout import View
from surefoot.convert.tensors import (
    Indices,
    Shape,
    Tensor,
    mapped,
    picked_rows,
    some_rows,
    swapped_order,
)
from surefoot.errors import ModelFileError
from surefoot.native.model_file import MetadataValue, ModelFile

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"

_BLOCK = re.compile(r"(?:.+\.)?(?:layers|layer|h)\.(?P<index>\d{1,6})\.(?P<module>.+)")
# By the last part of a module's name.
_OUTSIDE_BLOCKS = {
    **dict.fromkeys(["embed_tokens", "wte", "word_embeddings", "tok_embeddings"], EMBEDDING),
    "embeddings": EMBEDDING,
    "lm_head": OUTPUT,
    "per_layer_model_projection": "per_layer_model_proj.weight",
}
# The modules of a block that each GGUF name stands for, in any family.
_SOURCES = {
    "attn_q": "self_attn.q_proj mixer.q_proj attention.self.query",
    "attn_k": "self_attn.k_proj mixer.k_proj attention.self.key",
    "attn_v": "self_attn.v_proj mixer.v_proj attention.self.value",
    "attn_qkv": "self_attn.qkv_proj attn.c_attn attn.Wqkv linear_attn.in_proj_qkv",
    "attn_gate": "self_attn.gate_proj self_attn.g_proj linear_attn.in_proj_z",
    "attn_output": "self_attn.o_proj self_attn.out_proj mixer.o_proj attn.c_proj attn.out_proj "
    "attn.Wo attention.output.dense",
    "attn_q_a": "self_attn.q_a_proj",
    "attn_q_b": "self_attn.q_b_proj",
    "attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa",
    "ffn_gate": "mlp.gate_proj feed_forward.w1 mlp.fc12",
    "ffn_up": "mlp.up_proj mlp.gate_up_proj mixer.up_proj feed_forward.w3 mlp.c_fc mlp.fc11 "
    "mlp.fc1 mlp.Wi intermediate.dense",
    "ffn_down": "mlp.down_proj mixer.down_proj feed_forward.w2 mlp.c_proj mlp.fc2 mlp.Wo "
    "output.dense",
    **{
        f"ffn_{name}_shexp": " ".join(
            f"{module}.{name}_proj"
            for module in ("mlp.shared_expert", "mlp.shared_experts", "mixer.shared_experts")
        )
        for name in ("gate", "up", "down")
    },
    "ffn_gate_inp": "mlp.gate mlp.router block_sparse_moe.gate block_sparse_moe.router.layer "
    "feed_forward.gate router.proj",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    "ffn_latent_down": "mixer.fc1_latent_proj",
    "ffn_latent_up": "mixer.fc2_latent_proj",
    "inp_gate": "per_layer_input_gate ple_block.per_layer_input_gate",
    "proj": "per_layer_projection ple_block.per_layer_projection",
    "shortconv.in_proj": "conv.in_proj",
    "shortconv.out_proj": "conv.out_proj",
    "ssm_in": "mamba.in_proj mixer.in_proj",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_ba": "linear_attn.in_proj_ba",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_out": "linear_attn.out_proj mamba.out_proj mixer.out_proj",
}
_TARGETS = {module: name for name, modules in _SOURCES.items() for module in modules.split()}


@dataclass(frozen=True)
class Base:
    """The model that an adapter is for."""

    architecture: str
    metadata: Mapping[str, MetadataValue]
    shapes: Mapping[str, Shape]  # Of its tensors, as NumPy would have them.

    @classmethod
    def of(cls, file: ModelFile) -> "Base":
        shapes = {tensor.name: tensor.shape[::-1] for tensor in file.tensors()}
        return cls(str(file.metadata.get("general.architecture")), file.metadata, shapes)

    def setting(self, key: str) -> MetadataValue | None:
        return self.metadata.get(f"{self.architecture}.{key}")

    def count(self, key: str) -> int:
        if not isinstance(value := self.setting(key), int) or value <= 0:
            raise ModelFileError(f"The model has no usable {self.architecture}.{key}")
        return value

    def may_hold(self, name: str, target: "Target") -> bool:
        """Whether a tensor that it lacks may be part of a joined one. The engine then checks it."""
        block = name.removesuffix(f"{target.name}.weight")
        is_joined = any(f"{block}{each}.weight" in self.shapes for each in ("attn_qkv", "ssm_in"))
        return is_joined and target.name.startswith(("attn_", "ssm_"))


def _as_it_is(tensor: Tensor) -> Tensor:
    return tensor


class Target(NamedTuple):
    name: str  # In a block, without its prefix and `.weight`.
    outputs: View = _as_it_is  # For a matrix that has a row for each of the module's outputs.
    inputs: View = _as_it_is  # For one that has a column for each of its inputs.
    module_outputs: int | None = None  # How many there are, if only some are the target's.


def is_outside_text(module: str) -> bool:
    """As a vision tower is, and layers for multi-token prediction."""
    return usual_name(f"{module}.weight") is None


def targets_of(module: str, base: Base) -> dict[str, Target]:
    """By their tensors' names. There are none for a module that cannot be adapted."""
    if not (block := _BLOCK.fullmatch(module)):
        name = _OUTSIDE_BLOCKS.get(module.rpartition(".")[2])
        if name == EMBEDDING and base.architecture == "muse-glimmer":
            return {}  # peft adds it after the embedding's norm, and a GGUF adapter comes before.
        return {name: Target(name)} if name else {}
    targets = ARCHITECTURES[base.architecture](block["module"], base)
    return {f"blk.{block['index']}.{target.name}.weight": target for target in targets}


def _plain(module: str, _: Base) -> list[Target]:
    return [Target(_TARGETS[module])] if module in _TARGETS else []


def _paired(module: str, base: Base) -> list[Target]:
    if (name := _TARGETS.get(module)) not in ("attn_q", "attn_k"):
        return _plain(module, base)
    if base.setting("attention.key_length"):
        head_size = base.count("attention.key_length")
    else:
        head_size = base.count("embedding_length") // base.count("attention.head_count")
    return [Target(name, partial(pair_adjacent_rows, head_size=head_size))]


def _gemma2(module: str, base: Base) -> list[Target]:
    if _TARGETS.get(module) != "attn_q" or not isinstance(
        factor := base.setting(QUERY_FACTOR), float
    ):
        return _plain(module, base)
    return [Target("attn_q", lambda tensor: mapped(tensor, lambda rows: rows * factor))]


def _qwen35(module: str, base: Base) -> list[Target]:
    """In GGUF, the key heads take turns to have a value head."""
    if not module.startswith("linear_attn.") or module not in _TARGETS:
        return _plain(module, base)
    key_heads, size = base.count("ssm.group_count"), base.count("ssm.state_size")
    heads, name = base.count("ssm.time_step_rank"), _TARGETS[module]
    run = 1 if name in ("ssm_alpha", "ssm_beta") else size
    start = 2 * key_heads * size if name == "attn_qkv" else 0

    def order(index: Indices) -> Indices:
        moved = start + swapped_order(index - start, key_heads, heads // key_heads, run)
        return np.where(index < start, index, moved)

    def columns(tensor: Tensor) -> Tensor:
        return mapped(tensor, lambda rows: rows[:, order(np.arange(tensor.shape[1]))])

    if name == "ssm_out":
        return [Target(name, inputs=columns)]
    return [Target(name, partial(picked_rows, source_row=order))]


def _qwen3_next(module: str, base: Base) -> list[Target]:
    if module != "linear_attn.in_proj_qkvz":
        return _plain(module, base)
    if any(name.endswith(".ssm_in.weight") for name in base.shapes):  # As it is, in older files.
        return [Target("ssm_in")]
    key_heads, size = base.count("ssm.group_count"), base.count("ssm.state_size")
    heads = base.count("ssm.time_step_rank")
    views = inputs_by_kind(key_heads, heads, size)
    outputs = 2 * (key_heads + heads) * size
    return [Target(name, view, module_outputs=outputs) for name, view in views.items()]


def _granite(module: str, base: Base) -> list[Target]:
    """Without experts, the shared one is the usual MLP."""
    suffix = "_shexp" if base.setting("expert_count") else ""
    if module == "shared_mlp.output_linear":
        return [Target(f"ffn_down{suffix}")]
    if module != "shared_mlp.input_linear":
        return _paired(module, base)
    inner = base.count("expert_shared_feed_forward_length")
    return [
        Target(
            f"{name}{suffix}",
            partial(some_rows, first=first, count=inner),
            module_outputs=2 * inner,
        )
        for name, first in (("ffn_gate", 0), ("ffn_up", inner))
    ]


_Mapper = Callable[[str, Base], list[Target]]


def _all(mapper: _Mapper, architectures: str) -> dict[str, _Mapper]:
    return dict.fromkeys(architectures.split(), mapper)


# One that is missing is refused, since rows in the wrong order would go unnoticed.
ARCHITECTURES = {
    **_all(_plain, "bert gemma-embedding gemma-embedding2 modern-bert nomic-bert"),
    **_all(_plain, "gemma gemma3 gemma4 gpt-oss gpt2 phi3"),
    **_all(_plain, "qwen2 qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe"),
    **_all(_plain, "deepseek2 glm4 glm4moe glm4moelite lfm2 lfm2moe lfm3"),
    **_all(_paired, "llama mistral3 muse-glimmer nemotron_h nemotron_h_moe smollm3"),
    **_all(_granite, "granite granitehybrid granitemoe"),
    **_all(_qwen3_next, "qwen3next"),
    **_all(_gemma2, "gemma2"),
    **_all(_qwen35, "qwen35 qwen35moe"),
}
