"""Helpers shared by the store's tests."""

import json
import re
import shutil
from contextlib import contextmanager

import gguf
import pytest
import safetensors.numpy

from support.hf_families import FAMILIES
from surefoot.store import convert_model


class Contents:
    """A file, as the `gguf` package reads it."""

    def __init__(self, path):
        self.path = path
        reader = gguf.GGUFReader(self.path)
        self.metadata = {key: field.contents() for key, field in reader.fields.items()}
        self.metadata_types = {key: field.types for key, field in reader.fields.items()}
        self.types = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
        self.tensors = {
            tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type).copy()
            for tensor in reader.tensors
        }
        self.vocabulary = self._under("tokenizer.ggml.")
        self.settings = self._under(self.metadata["general.architecture"] + ".")

    def _under(self, prefix):
        return {
            key.removeprefix(prefix): value
            for key, value in self.metadata.items()
            if key.startswith(prefix)
        }


class Converted(Contents):
    def __init__(self, folder, weight_format="f32"):
        super().__init__(convert_model(folder, weight_format=weight_format, progress=False))


@contextmanager
def raises_one_line(error, *phrases):
    with pytest.raises(error, match="".join(f"(?=.*{re.escape(p)})" for p in phrases)) as caught:
        yield
    assert "\n" not in str(caught.value)


def copy_of(name, tmp_path, **changes):
    """A family's checkpoint, with changes to its text model's config. `...` removes a field."""
    folder = shutil.copytree(FAMILIES[name].folder(), tmp_path / name)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text |= changes
    for key in [key for key, value in changes.items() if value is ...]:
        del text[key]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def load_weights(folder):
    return safetensors.numpy.load((folder / "model.safetensors").read_bytes())


@contextmanager
def edited_weights(folder):
    weights = {name: array.copy() for name, array in load_weights(folder).items()}
    yield weights
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
