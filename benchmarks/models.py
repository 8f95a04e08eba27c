"""Makes the benchmark's model files, once, in a folder of the caller's choice."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np

from surefoot.store import convert_model

HUB_MODELS = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}

# Llama 3.2 1B's blocks. SmolLM2's widths are not multiples of 256, so it cannot use K formats.
LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS = 16, 2048, 8192, 32, 8


def model_file(name: str, quantization: str, folder: Path, llama_quantize: Path) -> Path:
    """`name` is one of HUB_MODELS, or "1b" for random weights. llama.cpp does the quantizing."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{quantization.lower()}.gguf"
    if path.exists():
        return path
    with _draft_of(path) as draft:
        if quantization.upper() != "F16":
            source = model_file(name, "F16", folder, llama_quantize)
            subprocess.run(
                [llama_quantize, source, draft, quantization], check=True, capture_output=True
            )
        elif name == "1b":
            _write_random_model(draft, model_file("135m", "F16", folder, llama_quantize))
        else:
            convert_model(HUB_MODELS[name], draft, weight_format="f16")
    return path


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    draft = path.with_suffix(".draft.gguf")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_random_model(path: Path, vocabulary_source: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    fields = gguf.GGUFReader(vocabulary_source).fields
    for key, field in fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_block_count(LAYERS)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000.0)

    random = np.random.default_rng(0)

    def add_matrix(name: str, outputs: int, inputs: int) -> None:
        values = 0.02 * random.standard_normal((outputs, inputs), np.float32)
        writer.add_tensor(f"{name}.weight", values.astype(np.float16))

    def add_norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))

    kv_width = WIDTH // HEADS * KV_HEADS
    add_matrix("token_embd", len(fields["tokenizer.ggml.tokens"].data), WIDTH)
    add_norm("output_norm")
    for block in (f"blk.{layer}" for layer in range(LAYERS)):
        add_norm(f"{block}.attn_norm")
        add_matrix(f"{block}.attn_q", WIDTH, WIDTH)
        add_matrix(f"{block}.attn_k", kv_width, WIDTH)
        add_matrix(f"{block}.attn_v", kv_width, WIDTH)
        add_matrix(f"{block}.attn_output", WIDTH, WIDTH)
        add_norm(f"{block}.ffn_norm")
        add_matrix(f"{block}.ffn_gate", HIDDEN, WIDTH)
        add_matrix(f"{block}.ffn_up", HIDDEN, WIDTH)
        add_matrix(f"{block}.ffn_down", WIDTH, HIDDEN)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
