"""Files beside the weights that have a say in the result."""

import json
import shutil

import gguf
import pytest
from gguf import GGUFValueType
from store_checks import Converted, copy_of, edited_weights, raises_one_line

from support.hf_models import edit_json
from surefoot.errors import ModelFileError, ModelNotFoundError
from surefoot.store import resolve_model

pytestmark = pytest.mark.usefixtures("own_cache")

PREFIX = "general.sampling."


@pytest.fixture
def folder(tmp_path):
    return copy_of("llama", tmp_path)


def sampling(folder, **fields):
    (folder / "generation_config.json").write_text(json.dumps(fields))
    file = Converted(folder)
    return {
        key.removeprefix(PREFIX): (value, *file.metadata_types[key])
        for key, value in file.metadata.items()
        if key.startswith(PREFIX)
    }


def test_the_recommended_sampling_is_stored(folder):
    fields = {"temperature": 1, "top_k": -1, "top_p": 0.75, "repetition_penalty": 1.25}
    expected = {
        "temp": (1.0, GGUFValueType.FLOAT32),
        "top_k": (-1, GGUFValueType.INT32),
        "top_p": (0.75, GGUFValueType.FLOAT32),
        "penalty_repeat": (1.25, GGUFValueType.FLOAT32),
    }
    assert sampling(folder, min_p=None) == {}
    assert sampling(folder, **fields) == sampling(folder, do_sample=True, **fields) == expected
    greedy = expected | {"temp": (0.0, GGUFValueType.FLOAT32)}
    assert sampling(folder, do_sample=False, **fields) == greedy


def test_the_keys_and_types_are_those_of_llama_cpps_converter(folder):
    counts = dict.fromkeys(["top_k", "penalty_last_n", "mirostat"], 2)
    numbers = ["temperature", "top_p", "min_p", "penalty_repeat", "mirostat_tau", "mirostat_eta"]
    numbers += ["xtc_probability", "xtc_threshold"]
    fields = counts | {name: index / 8 for index, name in enumerate(numbers)}
    ours = sampling(folder, sequence="top_k;temperature", **fields)
    writer = gguf.GGUFWriter(None, "llama")
    gguf.Metadata.load(model_path=folder).set_gguf_meta_model(writer)
    assert ours == {
        key.removeprefix(PREFIX): (field.value, field.type)
        for key, field in writer.kv_data[0].items()
        if key.startswith(PREFIX)
    }


@pytest.mark.parametrize("fields", [{"top_k": 2**40}, {"top_p": "high"}, {"min_p": float("nan")}])
def test_a_setting_that_is_no_number_is_named(folder, fields):
    with raises_one_line(ModelFileError, *fields, "generation_config.json"):
        sampling(folder, **fields)


def test_the_weights_that_the_config_names_are_read(folder):
    expected = resolve_model(folder, progress=False).read_bytes()
    shutil.copy(folder / "model.safetensors", folder / "tuned.safetensors")
    with edited_weights(folder) as weights:
        weights["model.norm.weight"] += 1
    edit_json(folder / "config.json", transformers_weights="tuned.safetensors")
    assert resolve_model(folder, progress=False).read_bytes() == expected


def test_naming_one_file_never_runs_another(folder):
    other = shutil.copy(folder / "model.safetensors", folder / "epoch-3.safetensors")
    for name in [(other,), (folder, other.name)]:
        with raises_one_line(ModelNotFoundError, "epoch-3.safetensors is not among the weights"):
            resolve_model(*name)
    with raises_one_line(ModelNotFoundError, "No file found"):
        resolve_model(folder, "absent.safetensors")
    (folder / "model.safetensors").unlink()
    assert resolve_model(other, progress=False).suffix == ".gguf"
