"""Helpers shared by the store's tests."""

import json
import re
import shutil
from contextlib import contextmanager

import gguf
import numpy as np
import pytest
import safetensors.numpy

from support.hf_families import FAMILIES
from surefoot.store import convert_model

# llama.cpp joins these in a dense Qwen 3.5. Ours stay apart, as older readers need them.
_JOINED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}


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
        path = convert_model(folder, weight_format=weight_format, progress=False, vision=False)
        super().__init__(path)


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


def assert_same_model(ours, expected, only_ours=frozenset(), assumed=None):
    """`expected` is from llama.cpp's converter."""
    assert ours.metadata["general.architecture"] == expected.metadata["general.architecture"]

    _join_like(ours, expected)
    assert ours.tensors.keys() == expected.tensors.keys() | only_ours
    for key, values in expected.tensors.items():
        assert ours.types[key] == expected.types[key], key
        # NumPy and torch round an exponential or a power differently.
        rounding = 1e-6 if key.endswith(("ssm_a", "rope_freqs.weight")) else 0
        np.testing.assert_allclose(ours.tensors[key], values, rounding, err_msg=key, strict=True)

    assumed = _assumed_by_readers(expected) | (assumed or {})
    assert assumed | ours.settings == assumed | expected.settings
    assert ours.settings.keys() >= expected.settings.keys()
    for key in expected.settings:
        full_key = f"{ours.metadata['general.architecture']}.{key}"
        assert ours.metadata_types[full_key] == expected.metadata_types[full_key], key


def _join_like(file, other):
    for key in other.tensors.keys() - file.tensors.keys():
        name = key.split(".")[-2]
        if parts := [key.replace(name, part) for part in _JOINED.get(name, ())]:
            file.tensors[key] = np.concatenate([file.tensors.pop(part) for part in parts])
            [file.types[key]] = {file.types[part] for part in parts}


def _assumed_by_readers(file):
    """The keys that a file may leave out, and their values then."""
    settings = file.settings
    filling = settings["embedding_length"] // settings["attention.head_count"]
    head_size = settings.get("attention.key_length", filling)
    return {
        "vocab_size": len(file.tensors["token_embd.weight"]),
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "rope.dimension_count": head_size,
        "rope.freq_base": 10_000,
    }
