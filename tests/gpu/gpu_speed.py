"""Prints a GPU's speed on a random-weight model of Llama 3 8B's shape and Q4_K_M's formats.

It lives among the tests for their model builder, which needs no download.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from support.cuda_driver import Driver
from support.plain_gguf import write_plain
from support.tiny_gguf import Shape, Tensor, TinyModel

FULL = Shape(
    width=4096,
    hidden=14336,
    layers=32,
    heads=32,
    kv_heads=8,
    head_size=128,
    vocab_size=128256,
    context_length=8192,
)
SMALL = replace(FULL, width=256, hidden=512, layers=2, heads=2, kv_heads=1, vocab_size=1000)
# Q4_K_M keeps these in Q6_K in half of its layers.
SENSITIVE = ("attn_v", "ffn_down")


def build_model(shape: Shape) -> TinyModel:
    """Layers repeat, so the file is small. On the GPU, each has its own copy."""
    two_layers = replace(shape, layers=2, vocab_size=Shape().vocab_size)
    model = TinyModel(
        lambda name: (
            "Q6_K" if name.startswith("blk.1") and name.split(".")[2] in SENSITIVE else "Q4_K"
        ),
        two_layers,
        metadata={"llama.block_count": shape.layers},
    )
    for name, tensor in list(model.tensors.items()):
        if name.startswith("blk."):
            _, layer, rest = name.split(".", 2)
            model.tensors |= {f"blk.{i}.{rest}": tensor for i in range(int(layer), shape.layers, 2)}

    rng = np.random.default_rng(0)
    for name, format in [("token_embd.weight", "Q4_K"), ("output.weight", "Q6_K")]:
        model.tensors[name] = Tensor.random(
            rng, shape.vocab_size, shape.width, format, shape.width**-0.5
        )
    spare = range(two_layers.vocab_size, shape.vocab_size)
    model.metadata["tokenizer.ggml.tokens"] += [f"spare{token}" for token in spare]
    model.metadata["tokenizer.ggml.token_type"] += [1] * len(spare)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a size that the stand-in can run")
    small = parser.parse_args().small
    sizes = ["-p", "24", "-n", "4", "-r", "1"] if small else ["-p", "512", "-n", "128", "-r", "3"]
    with tempfile.TemporaryDirectory() as folder:
        path = write_plain(build_model(SMALL if small else FULL), Path(folder, "model.gguf"))
        command = [sys.executable, "-m", "surefoot", "bench", path, "--device", "cuda:0", "--json"]
        report = json.loads(
            subprocess.run([*command, *sizes], check=True, stdout=subprocess.PIPE).stdout
        )

    print(*report["placement"], sep="\n")
    if [line.split()[0] for line in report["placement"]] != ["cuda:0"]:
        sys.exit("The model did not run wholly on the GPU, so its speed is not the GPU's")
    read, peak = report["weight_gb_per_second"], Driver().peak_bandwidth() / 1e9
    print(f"Prompt of {report['prompt_tokens']}: {report['prompt_tokens_per_second']:.0f} tokens/s")
    print(f"Generation: {report['generation_tokens_per_second']:.1f} tokens/s")
    print(f"Weights read: {read:.0f} GB/s, {read / peak:.0%} of the card's {peak:.0f} GB/s")


if __name__ == "__main__":
    main()
