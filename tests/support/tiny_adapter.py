"""Random LoRA adapters, laid out as llama.cpp's convert_lora_to_gguf.py writes them."""

import copy
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from support.tiny_gguf import Tensor, write_gguf

EMBEDDING = "token_embd.weight"


class TinyAdapter:
    """For a TinyModel or a TinyBert. By default it changes every matrix."""

    def __init__(self, base, names: Iterable[str] = (), *, rank=4, alpha=6.0, format="F32", seed=1):
        self.base = base
        self.metadata = {
            "general.architecture": base.metadata["general.architecture"],
            "general.type": "adapter",
            "adapter.type": "lora",
            "adapter.lora.alpha": alpha,
        }
        self.tensors = {}
        rng = np.random.default_rng(seed)
        tables = ("token_types.weight", "position_embd.weight")
        matrices = [n for n, t in base.tensors.items() if t.data.ndim == 2 and n not in tables]
        for name in names or matrices:
            rows, columns = self._original(name).shape
            down = rng.standard_normal((rows, rank) if name == EMBEDDING else (rank, columns))
            up = rng.standard_normal((columns if name == EMBEDDING else rows, rank))
            self.tensors[f"{name}.lora_a"] = Tensor.of(down / columns**0.5, format)
            self.tensors[f"{name}.lora_b"] = Tensor.of(
                0.4 * up * rank**0.5 / (alpha or rank), format
            )

    def write(self, path: Path) -> Path:
        return write_gguf(path, self.metadata, self.tensors)

    def merged(self, scale=1.0):
        """A copy of the base, in which each changed matrix is F32."""
        model = copy.deepcopy(self.base)
        for name in [key.removesuffix(".lora_a") for key in self.tensors if key.endswith("_a")]:
            down, up = (self.tensors[f"{name}.lora_{each}"].values() for each in "ab")
            alpha, rank = self.metadata["adapter.lora.alpha"], up.shape[1]
            change = down @ up.T if name == EMBEDDING else up @ down
            factor = scale * (alpha / rank if alpha else 1)
            model.tensors[name] = Tensor.of(self._original(name) + factor * change)
        return model

    def _original(self, name):
        is_tied = name == "output.weight" and name not in self.base.tensors
        return self.base.tensors[EMBEDDING if is_tied else name].values()
