"""Encoders of random weights, with the layers of published ones that need a login or own code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

WIDTH = 768

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Encoder:
    architecture: str
    layers: int
    settings: dict[str, int | float]
    outside_layers: Shapes
    layer: Callable[[int], Shapes]

    def shapes(self, vocabulary_size: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        yield "token_embd.weight", (vocabulary_size, WIDTH)
        yield from self.outside_layers.items()
        for index in range(self.layers):
            yield from ((f"blk.{index}.{name}", shape) for name, shape in self.layer(index).items())


def _weights(**shapes: tuple[int, ...]) -> Shapes:
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _biased(**shapes: tuple[int, ...]) -> Shapes:
    return _weights(**shapes) | {f"{name}.bias": shape[:1] for name, shape in shapes.items()}


def _gemma_layer(_: int) -> Shapes:
    norms = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
    return _weights(
        **dict.fromkeys(norms, (WIDTH,)),
        **dict.fromkeys(("attn_q_norm", "attn_k_norm"), (256,)),
        **dict.fromkeys(("attn_q", "attn_output"), (WIDTH, WIDTH)),
        **dict.fromkeys(("attn_k", "attn_v"), (256, WIDTH)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (1152, WIDTH)),
        ffn_down=(WIDTH, 1152),
    )


def _nomic_layer(index: int) -> Shapes:
    norms = _biased(attn_output_norm=(WIDTH,), layer_output_norm=(WIDTH,))
    common = norms | _biased(attn_qkv=(3 * WIDTH, WIDTH), attn_output=(WIDTH, WIDTH))
    if index % 2 == 0:
        return common | _biased(ffn_up=(3072, WIDTH), ffn_down=(WIDTH, 3072))
    return common | _weights(
        ffn_gate_inp=(8, WIDTH), ffn_up_exps=(8, 3072, WIDTH), ffn_down_exps=(8, WIDTH, 3072)
    )


ENCODERS = {
    "embeddinggemma": Encoder(
        "gemma-embedding",
        24,
        {
            "feed_forward_length": 1152,
            "attention.head_count": 3,
            "attention.head_count_kv": 1,
            "attention.key_length": 256,
            "attention.value_length": 256,
            "attention.sliding_window": 512,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "dense_2_feat_out": 3072,
            "dense_3_feat_in": 3072,
        },
        _weights(output_norm=(WIDTH,), dense_2=(3072, WIDTH), dense_3=(WIDTH, 3072)),
        _gemma_layer,
    ),
    "nomic-moe": Encoder(
        "nomic-bert-moe",
        12,
        {
            "feed_forward_length": 3072,
            "attention.head_count": 12,
            "attention.layer_norm_epsilon": 1e-5,
            "expert_count": 8,
            "expert_used_count": 2,
            "moe_every_n_layers": 2,
        },
        _biased(token_embd_norm=(WIDTH,)),
        _nomic_layer,
    ),
}


def write_encoder(encoder: Encoder, path: Path, vocabulary_source: Path) -> None:
    """In F16."""
    writer = gguf.GGUFWriter(path, encoder.architecture)
    fields = gguf.GGUFReader(vocabulary_source).fields
    for key in (key for key in fields if key.startswith("tokenizer.")):
        writer.add_key_value(key, fields[key].contents(), *fields[key].types)
    writer.add_causal_attention(False)
    sizes = {"block_count": encoder.layers, "embedding_length": WIDTH, "context_length": 2048}
    for key, value in {**sizes, "pooling_type": 1, **encoder.settings}.items():
        add = writer.add_uint32 if isinstance(value, int) else writer.add_float32
        add(f"{encoder.architecture}.{key}", value)
    random = np.random.default_rng(0)
    for name, shape in encoder.shapes(len(fields["tokenizer.ggml.tokens"].data)):
        values = 0.02 * random.standard_normal(shape, np.float32) + name.endswith("norm.weight")
        is_exact = len(shape) == 1 or "ffn_gate_inp" in name
        writer.add_tensor(name, values if is_exact else values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
