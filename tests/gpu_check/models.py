"""Random models with the shapes of Llama 3 8B and Qwen3 30B-A3B, in Q4_K_M's formats."""

import copy
import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from support.plain_gguf import write_plain
from support.tiny_gguf import BLOCKS, Shape, Tensor, TinyModel

_CONTEXT = 40960
# Q4_K_M keeps these in Q6_K in half of its layers.
_SENSITIVE = ("attn_v", "ffn_down", "ffn_down_exps")
# Blocks add little to a token's embedding. Otherwise all tokens would grow alike and choose the
# same experts, which is quicker than any real model.
_EMBEDDING_SPREAD, _OUTPUT_SPREAD = 10, 0.1


@dataclass(frozen=True)
class Design:
    name: str
    shape: Shape
    experts: int = 0
    used: int = 0

    def small(self) -> "Design":
        sizes = {"width": 256, "hidden": 256, "layers": 2, "heads": 2, "kv_heads": 1}
        shape = replace(self.shape, **sizes, vocab_size=1000)
        return Design(f"small {self.name}", shape, self.experts // 16, self.used // 4)


DENSE = Design("8B", Shape(4096, 14336, 32, 32, 8, 128, None, 128256, _CONTEXT))
MOE = Design("30B-A3B", Shape(2048, 768, 48, 32, 4, 128, None, 151936, _CONTEXT), 128, 8)


@dataclass(frozen=True)
class Work:
    """The least that one pass must read and compute."""

    weight_bytes: float  # The experts' among them.
    expert_bytes: float
    cache_bytes: float
    product_flops: float
    attention_flops: float


def write(design: Design, folder: Path, *, shares_layers: bool = True) -> Path:
    """Layers repeat, so the file can be small. Each still has its own copy on a device."""
    path = folder / f"{design.name}{'' if shares_layers else ' in full'}.gguf"
    if not path.exists():
        model = copy.copy(_build(design))
        if not shares_layers:
            model.tensors = {name: copy.copy(tensor) for name, tensor in model.tensors.items()}
        write_plain(model, path.with_suffix(".draft")).replace(path)
    return path


def work_of(design: Design, rows: int, sequences: int, depth: float) -> Work:
    """Of `rows` tokens of some sequences, in which a token sees `depth` positions on average."""
    shape, tensors = design.shape, _build(design).tensors
    used = design.used / (design.experts or 1)
    weight_bytes = expert_bytes = flops = 0.0
    for name, tensor in tensors.items():
        if name == "token_embd.weight" or tensor.data.ndim == 1:
            continue
        size, blocks = tensor.data.nbytes, BLOCKS[tensor.format]
        uses = sequences if name == "output.weight" else rows
        if "_exps" in name:
            expert_bytes += size * (1 - (1 - used) ** rows)  # Tokens choose independently.
            uses *= used
        else:
            weight_bytes += size
        flops += 2 * uses * size / blocks.bytes * blocks.size
    values = 2 * shape.layers * shape.head_size * depth  # Keys and values, of one head.
    return Work(
        weight_bytes + expert_bytes,
        expert_bytes,
        2 * values * shape.kv_heads * sequences,
        flops,
        2 * values * shape.heads * rows,
    )


@functools.cache
def _build(design: Design) -> TinyModel:
    shape, rng = design.shape, np.random.default_rng(0)
    architecture = "qwen3moe" if design.experts else "llama"
    model = TinyModel()
    settings = {
        "context_length": shape.context_length,
        "embedding_length": shape.width,
        "feed_forward_length": shape.hidden,
        "block_count": shape.layers,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 5e5,
    }
    if design.experts:
        settings |= {"expert_count": design.experts, "expert_used_count": design.used}
        settings["expert_feed_forward_length"] = shape.hidden
    vocabulary = {key: value for key, value in model.metadata.items() if "tokenizer" in key}
    spare = range(model.shape.vocab_size, shape.vocab_size)
    vocabulary["tokenizer.ggml.tokens"] += [f"spare{token}" for token in spare]
    vocabulary["tokenizer.ggml.token_type"] += [1] * len(spare)
    model.metadata = {"general.architecture": architecture, **vocabulary}
    model.metadata |= {f"{architecture}.{key}": value for key, value in settings.items()}

    model.tensors = {
        "token_embd.weight": Tensor.random(
            rng, shape.vocab_size, shape.width, "Q4_K", _EMBEDDING_SPREAD
        ),
        "output_norm.weight": Tensor.of(np.ones(shape.width)),
        "output.weight": Tensor.random(
            rng, shape.vocab_size, shape.width, "Q6_K", 3 * shape.width**-0.5
        ),
    }
    layers = [_layer(design, rng, sensitive) for sensitive in ("Q4_K", "Q6_K")]
    for index in range(shape.layers):
        for name, tensor in layers[index % 2].items():
            model.tensors[f"blk.{index}.{name}.weight"] = tensor
    return model


def _layer(design: Design, rng: np.random.Generator, sensitive_format: str) -> dict[str, Tensor]:
    shape = design.shape
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    tensors = {name: Tensor.of(np.ones(shape.width)) for name in ("attn_norm", "ffn_norm")}

    def add(name: str, rows: int, columns: int, spread: float = 1) -> None:
        format = sensitive_format if name in _SENSITIVE else "Q4_K"
        stack = design.experts if name.endswith("_exps") else 0
        tensor = Tensor.random(rng, rows * (stack or 1), columns, format, spread / columns**0.5)
        tensors[name] = Tensor(format, tensor.data.reshape(stack, rows, -1)) if stack else tensor

    add("attn_q", queries, shape.width)
    add("attn_k", keys, shape.width)
    add("attn_v", keys, shape.width)
    add("attn_output", shape.width, queries, _OUTPUT_SPREAD)
    suffix = "_exps" if design.experts else ""
    add(f"ffn_gate{suffix}", shape.hidden, shape.width)
    add(f"ffn_up{suffix}", shape.hidden, shape.width)
    add(f"ffn_down{suffix}", shape.width, shape.hidden, _OUTPUT_SPREAD)
    if design.experts:
        for name in ("attn_q_norm", "attn_k_norm"):
            tensors[name] = Tensor.of(np.ones(shape.head_size))
        spread = shape.width**-0.5
        tensors["ffn_gate_inp"] = Tensor.random(rng, design.experts, shape.width, "F32", spread)
    return tensors
