"""Models of random weights in the shapes of published ones.

Speed does not depend on the weights' values, and quantizing a billion of them takes minutes. So a
*sample*, with a few rows of each matrix, is quantized, and the model is drawn from its blocks.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np

SAMPLE_ROWS = 32
RUN = 256  # Weights that are drawn together: a whole number of blocks in every format.
ADAPTER_RANK = 16
WIDTH = 2048  # All three models happen to have it.


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # The contiguous dimension last.
    mean: float = 0.0
    deviation: float = 0.02
    is_quantized: bool = True


@dataclass(frozen=True)
class Design:
    architecture: str
    settings: dict[str, Any]
    layer: Callable[[int], Iterator[Tensor]]
    vocabulary_size: int = 49152
    is_tied: bool = True
    final_norm: str = "output_norm"
    others: tuple[Tensor, ...] = ()
    quantized_as: str = ""  # Another architecture, for one that is newer than llama-quantize.

    def tensors(self) -> Iterator[Tensor]:
        shape = (self.vocabulary_size, self.settings["embedding_length"])
        if self.is_tied:
            yield Tensor("token_embd.weight", shape)
        else:
            # Large enough to outweigh what layers add, so each token has experts of its own.
            yield Tensor("token_embd.weight", shape, deviation=1.0)
            yield Tensor("output.weight", shape)
        yield _norm(self.final_norm, shape[1])
        yield from self.others
        for index in range(self.settings["block_count"]):
            for tensor in self.layer(index):
                yield replace(tensor, name=f"blk.{index}.{tensor.name}")


def _matrix(name: str, *shape: int) -> Tensor:
    return Tensor(f"{name}.weight", shape)


def _norm(name: str, size: int = WIDTH) -> Tensor:
    return Tensor(f"{name}.weight", (size,), 1.0, 0.0, is_quantized=False)


def _attention(heads: int, kv_heads: int, size: int, *, is_gated: bool = False) -> Iterator[Tensor]:
    yield _matrix("attn_q", heads * size * (2 if is_gated else 1), WIDTH)
    yield _matrix("attn_k", kv_heads * size, WIDTH)
    yield _matrix("attn_v", kv_heads * size, WIDTH)
    yield _matrix("attn_output", WIDTH, heads * size)


def _feed_forward(inner: int, *experts: int) -> Iterator[Tensor]:
    suffix = "_exps" if experts else ""
    yield _matrix(f"ffn_gate{suffix}", *experts, inner, WIDTH)
    yield _matrix(f"ffn_up{suffix}", *experts, inner, WIDTH)
    yield _matrix(f"ffn_down{suffix}", *experts, WIDTH, inner)


def _gated_delta(heads: int, size: int, taps: int) -> Iterator[Tensor]:
    inner = heads * size
    yield _matrix("attn_qkv", 3 * inner, WIDTH)
    yield _matrix("attn_gate", inner, WIDTH)
    yield _matrix("ssm_alpha", heads, WIDTH)
    yield _matrix("ssm_beta", heads, WIDTH)
    yield Tensor("ssm_conv1d.weight", (3 * inner, taps), deviation=0.3, is_quantized=False)
    yield Tensor("ssm_a", (heads,), -1.0, 0.1, is_quantized=False)
    yield Tensor("ssm_dt.bias", (heads,), -3.0, 1.0, is_quantized=False)
    yield _norm("ssm_norm", size)
    yield _matrix("ssm_out", WIDTH, inner)


def _llama_layer(index: int) -> Iterator[Tensor]:
    yield from (_norm("attn_norm"), _norm("ffn_norm"))
    yield from _attention(32, 8, 64)
    yield from _feed_forward(8192)


def _moe_layer(index: int) -> Iterator[Tensor]:
    yield from (_norm("attn_norm"), _norm("ffn_norm"))
    yield from (*_attention(32, 4, 128), _norm("attn_q_norm", 128), _norm("attn_k_norm", 128))
    yield Tensor("ffn_gate_inp.weight", (128, WIDTH), is_quantized=False)
    yield from _feed_forward(768, 128)


def _qwen35_layer(index: int) -> Iterator[Tensor]:
    yield from (_norm("attn_norm"), _norm("post_attention_norm"))
    if index % 4 == 3:
        yield from _attention(8, 2, 256, is_gated=True)
        yield from (_norm("attn_q_norm", 256), _norm("attn_k_norm", 256))
    else:
        yield from _gated_delta(16, 128, 4)
    yield from _feed_forward(6144)


def _settings(layers: int, inner: int, heads: int, kv_heads: int, size: int) -> dict[str, Any]:
    return {
        "block_count": layers,
        "context_length": 8192,
        "embedding_length": WIDTH,
        "feed_forward_length": inner,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": size,
        "attention.value_length": size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 500000.0,
    }


DESIGNS = {
    # Llama 3.2 1B's layers. SmolLM2's widths are not multiples of 256, so it has no K formats.
    "1b": Design("llama", _settings(16, 8192, 32, 8, 64), _llama_layer),
    # 3 of Qwen3-30B-A3B's 48 layers. The vocabulary shrinks likewise, or the output matrix would be
    # half of what a token reads.
    "moe": Design(
        "qwen3moe",
        _settings(3, 6144, 32, 4, 128)
        | {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768},
        _moe_layer,
        vocabulary_size=9472,
        is_tied=False,
    ),
    # Qwen3.5-2B's layers.
    "qwen35": Design(
        "qwen35",
        _settings(24, 6144, 8, 2, 256)
        | {
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": 4,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 16,
            "ssm.time_step_rank": 16,
            "ssm.inner_size": 2048,
        },
        _qwen35_layer,
    ),
}


def write_sample(design: Design, path: Path, vocabulary_source: Path) -> None:
    """In F16. `vocabulary_source` is a model with a byte-level BPE vocabulary."""
    architecture = design.quantized_as or design.architecture
    writer = gguf.GGUFWriter(path, architecture)
    _add_vocabulary(writer, gguf.GGUFReader(vocabulary_source), design.vocabulary_size)
    adders = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    adders[bool] = writer.add_bool
    for key, value in design.settings.items():
        adders[type(value)](f"{architecture}.{key}", value)
    random = np.random.default_rng(0)
    for tensor in design.tensors():
        shape, kind = tensor.shape, np.float32
        if tensor.is_quantized:
            *experts, rows, columns = shape
            shape, kind = (*experts, 1 if experts else min(rows, SAMPLE_ROWS), columns), np.float16
        values = random.normal(tensor.mean, tensor.deviation, shape)
        writer.add_tensor(tensor.name, values.astype(kind))
    _finish(writer)


def write_model(
    design: Design, path: Path, sample: Path, blocks: tuple[int, np.ndarray] | None = None
) -> None:
    """Each tensor has the format that it has in `sample`.

    `blocks` is a tensor type, and runs of it as rows of bytes, to draw every matrix from instead.
    """
    reader = gguf.GGUFReader(sample)
    writer = gguf.GGUFWriter(path, design.architecture)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            owner, _, rest = key.partition(".")
            own_key = f"{design.architecture}.{rest}" if owner == design.quantized_as else key
            writer.add_key_value(own_key, field.contents(), *field.types)
    samples = {tensor.name: tensor for tensor in reader.tensors}

    def source(tensor: Tensor) -> tuple[int, np.ndarray]:
        few = samples[tensor.name]
        if not tensor.is_quantized:
            return few.tensor_type, np.asarray(few.data)
        return blocks or (few.tensor_type, np.asarray(few.data).reshape(few.n_elements // RUN, -1))

    for tensor in design.tensors():
        kind, data = source(tensor)
        runs = math.prod(tensor.shape) // RUN
        size = runs * data[0].nbytes if tensor.is_quantized else data.nbytes
        writer.add_tensor_info(tensor.name, tensor.shape, np.float32, size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(0)
    for tensor in design.tensors():
        _, data = source(tensor)
        if tensor.is_quantized:
            data = data.take(random.integers(len(data), size=math.prod(tensor.shape) // RUN), 0)
        writer.write_tensor_data(data)
    writer.close()


def write_adapter(path: Path, model: Path) -> None:
    """A LoRA adapter that changes every matrix of every layer, though only slightly."""
    base = gguf.GGUFReader(model)
    writer = gguf.GGUFWriter(path, base.fields["general.architecture"].contents())
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", ADAPTER_RANK)
    random = np.random.default_rng(0)
    for tensor in base.tensors:
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2:
            columns, rows = map(int, tensor.shape)
            for half, shape in (("a", (ADAPTER_RANK, columns)), ("b", (rows, ADAPTER_RANK))):
                values = random.normal(0, 0.01, shape).astype(np.float16)
                writer.add_tensor(f"{tensor.name}.lora_{half}", values)
    _finish(writer)


def _finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter, source: gguf.GGUFReader, size: int) -> None:
    fields = {key: field for key, field in source.fields.items() if key.startswith("tokenizer.")}
    values = {key: field.contents() for key, field in fields.items()}
    for key in ("tokenizer.ggml.tokens", "tokenizer.ggml.token_type"):
        values[key] = values[key][:size]
    kept, merges = set(values["tokenizer.ggml.tokens"]), values["tokenizer.ggml.merges"]
    values["tokenizer.ggml.merges"] = [pair for pair in merges if pair.replace(" ", "") in kept]
    for key, value in values.items():
        writer.add_key_value(key, value, *fields[key].types)
