"""Widens a llama model with zeros, so that its rows can be held in K formats."""

from pathlib import Path

import gguf
import numpy as np

from support.tiny_gguf import Tensor, write_gguf


def widen(source: Path, destination: Path, width: int) -> Path:
    """The same function, with a wider residual stream and more heads, all of which stay zero."""
    reader = gguf.GGUFReader(source)
    metadata = {
        key: gguf.GGUFValue(field.contents(), *field.types)
        for key, field in reader.fields.items()
        if not key.startswith("GGUF.")
    }
    growth = width / metadata["llama.embedding_length"].value
    for key in ("embedding_length", "attention.head_count", "attention.head_count_kv"):
        metadata[f"llama.{key}"].value = round(metadata[f"llama.{key}"].value * growth)
    # The zeros thin out the mean square that each norm divides by.
    metadata["llama.attention.layer_norm_rms_epsilon"].value /= growth

    unchanged = {
        metadata["llama.feed_forward_length"].value,
        len(metadata["tokenizer.ggml.tokens"].value),
    }
    tensors = {}
    for tensor in reader.tensors:
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        if "norm" in tensor.name:
            values = values / growth**0.5
        padding = [(0, 0 if n in unchanged else round(n * growth) - n) for n in values.shape]
        tensors[tensor.name] = Tensor.of(np.pad(values, padding), tensor.tensor_type.name)
    return write_gguf(destination, metadata, tensors)
