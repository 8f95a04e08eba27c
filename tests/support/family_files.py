"""GGUF files of the rows of hf_families.py, and changed copies of them."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from support.hf_families import FAMILIES
from support.plain_gguf import write_plain
from support.tiny_gguf import Tensor

_FOLDER = tempfile.TemporaryDirectory(prefix="surefoot-families-")


@functools.cache
def family_gguf(name: str, weight_format: str = "f32") -> Path:
    """Converted by Surefoot, once in a process. It is shared: see `Contents` to change it."""
    return FAMILIES[name].gguf(Path(_FOLDER.name), weight_format)


@dataclass(frozen=True)
class Contents:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]

    @property
    def prefix(self) -> str:
        return self.metadata["general.architecture"] + "."

    @property
    def settings(self) -> dict[str, Any]:
        """The architecture's metadata, without its prefix."""
        own = (key for key in self.metadata if key.startswith(self.prefix))
        return {key.removeprefix(self.prefix): self.metadata[key] for key in own}

    def with_settings(self, settings: dict[str, Any]) -> "Contents":
        """None removes a key."""
        changes = {self.prefix + key: value for key, value in settings.items()}
        return Contents(_changed(self.metadata, changes), self.tensors)

    def with_tensors(self, tensors: dict[str, Any]) -> "Contents":
        """None removes a tensor, and an array becomes F32."""
        changes = {
            name: value if value is None or isinstance(value, Tensor) else Tensor.of(value)
            for name, value in tensors.items()
        }
        return Contents(self.metadata, _changed(self.tensors, changes))

    def without_predictor(self) -> "Contents":
        """As llama.cpp's converter writes it with `--no-mtp`."""
        if not self.settings.get("nextn_predict_layers"):
            return self
        last = self.settings["block_count"] - 1
        recurrent = self.settings.get("attention.recurrent_layers", [])[:last]
        settings = {"block_count": last, "attention.recurrent_layers": recurrent or None}
        tensors = dict.fromkeys(name for name in self.tensors if name.startswith(f"blk.{last}."))
        return self.with_settings(settings | {"nextn_predict_layers": None}).with_tensors(tensors)

    def decoded(self) -> "Contents":
        """All in F32, as the `gguf` package decodes it."""
        return self.with_tensors({name: self.values(name) for name in self.tensors})

    def values(self, name: str) -> np.ndarray:
        return self.tensors[name].values()

    def write(self, path: Path) -> Path:
        return write_plain(self, path)


@functools.cache
def read_contents(path: Path) -> Contents:
    reader = gguf.GGUFReader(path)
    fields = {key: field.contents() for key, field in reader.fields.items()}
    return Contents(
        {key: value for key, value in fields.items() if not key.startswith("GGUF.")},
        {t.name: Tensor(t.tensor_type.name, np.array(t.data).view("u1")) for t in reader.tensors},
    )


@functools.cache
def family_contents(name: str) -> Contents:
    """What the model's results depend on, in F32 even where the checkpoint is quantized."""
    return read_contents(family_gguf(name)).without_predictor().decoded()


def _changed(old: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in (old | changes).items() if value is not None}
