"""Tiny random BERT GGUF files, laid out as llama.cpp's converter writes them."""

import itertools
import string
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from support.decoding import rows_for
from support.tiny_gguf import Shape, Tensor, write_gguf
from surefoot.native.context import Context, Output

# Of a shape, BERT has no use for the KV heads, the head size, RoPE or the output.
SMALL_BERT = Shape(width=32, hidden=64, heads=4)

PAD, UNK, CLS, SEP, MASK = range(5)
_CONTROL_TEXTS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


class TinyBert:
    """As TinyModel. It pools by the mean, and a single letter is a token."""

    def __init__(
        self,
        format: str | Callable[[str], str] = "F32",
        shape: Shape = SMALL_BERT,
        *,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.shape = shape
        self.tensors = _random_tensors(shape, format if callable(format) else lambda _: format)
        self.metadata = _metadata(shape) | dict(metadata or {})

    def write(self, path: Path) -> Path:
        return write_gguf(path, self.metadata, self.tensors)

    def join_qkv(self) -> "TinyBert":
        for layer, kind in itertools.product(range(self.shape.layers), ["weight", "bias"]):
            parts = [self.tensors.pop(f"blk.{layer}.attn_{part}.{kind}") for part in "qkv"]
            joined = np.concatenate([part.data for part in parts])
            self.tensors[f"blk.{layer}.attn_qkv.{kind}"] = Tensor(parts[0].format, joined)
        return self


def hidden_states(context: Context, *inputs: Sequence[int]) -> np.ndarray:
    """Of every token of the inputs, from one call."""
    sequences = [context.create_sequence() for _ in inputs]
    rows = [
        row
        for sequence, tokens in zip(sequences, inputs, strict=True)
        for row in rows_for(sequence, tokens, output=Output.HIDDEN)
    ]
    try:
        return context.decode(rows).hidden
    finally:
        for sequence in sequences:
            context.free_sequence(sequence)


def _random_tensors(shape: Shape, format_of: Callable[[str], str]) -> dict[str, Tensor]:
    rng = np.random.default_rng(0)
    tensors = {}

    def add_bias(name: str, size: int) -> None:
        tensors[f"{name}.bias"] = Tensor.of(0.3 * rng.standard_normal(size))

    def add_norm(name: str) -> None:
        tensors[f"{name}.weight"] = Tensor.of(1 + 0.25 * rng.standard_normal(shape.width))
        add_bias(name, shape.width)

    def add_linear(name: str, rows: int, columns: int) -> None:
        weight = f"{name}.weight"
        tensors[weight] = Tensor.random(rng, rows, columns, format_of(weight), 1.2 / columns**0.5)
        add_bias(name, rows)

    width, table = shape.width, "token_embd.weight"
    tensors[table] = Tensor.random(rng, shape.vocab_size, width, format_of(table))
    # Off centre, so that a norm which left the mean in would show.
    tensors["token_types.weight"] = Tensor.of(1 + rng.standard_normal((2, width)) / 2)
    tensors["position_embd.weight"] = Tensor.random(rng, shape.context_length, width, "F32")
    add_norm("token_embd_norm")
    for layer in range(shape.layers):
        for name in ("attn_q", "attn_k", "attn_v", "attn_output"):
            add_linear(f"blk.{layer}.{name}", width, width)
        add_norm(f"blk.{layer}.attn_output_norm")
        add_linear(f"blk.{layer}.ffn_up", shape.hidden, width)
        add_linear(f"blk.{layer}.ffn_down", width, shape.hidden)
        add_norm(f"blk.{layer}.layer_output_norm")
    return tensors


def _metadata(shape: Shape) -> dict[str, Any]:
    letters = string.ascii_lowercase
    words = [*letters, *string.punctuation, *map("".join, itertools.product(letters, repeat=2))]
    tokens = [*_CONTROL_TEXTS, *letters, *(f"\u2581{word}" for word in words)][: shape.vocab_size]
    normal, control, mean = 1, 3, 1
    return {
        "general.architecture": "bert",
        "bert.context_length": shape.context_length,
        "bert.embedding_length": shape.width,
        "bert.feed_forward_length": shape.hidden,
        "bert.block_count": shape.layers,
        "bert.attention.head_count": shape.heads,
        "bert.attention.layer_norm_epsilon": 1e-12,
        "bert.attention.causal": False,
        "bert.pooling_type": mean,
        "tokenizer.ggml.model": "bert",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [control if t in _CONTROL_TEXTS else normal for t in tokens],
        "tokenizer.ggml.token_type_count": 2,
        "tokenizer.ggml.padding_token_id": PAD,
        "tokenizer.ggml.unknown_token_id": UNK,
        "tokenizer.ggml.bos_token_id": CLS,
        "tokenizer.ggml.seperator_token_id": SEP,
        "tokenizer.ggml.mask_token_id": MASK,
    }
