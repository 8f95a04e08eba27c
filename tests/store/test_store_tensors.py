import tracemalloc

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from store_checks import Converted, edited_weights, load_weights, raises_one_line

from support.hf_models import edit_json, make_llama_folder
from surefoot.convert import encoding
from surefoot.errors import ModelFileError, ModelWarning, UnsupportedModelError
from surefoot.store import convert_model

pytestmark = pytest.mark.usefixtures("own_cache")

UP = "model.layers.1.mlp.up_proj.weight"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.fixture
def folder(tmp_path):
    return make_llama_folder(tmp_path / "tiny")


@pytest.mark.parametrize("slice_values", [1 << 20, 100])
def test_every_tensor_lands_under_its_gguf_name(tmp_path, monkeypatch, slice_values):
    monkeypatch.setattr(encoding, "_SLICE_VALUES", slice_values)
    folder = make_llama_folder(tmp_path / "tiny", attention_bias=True, mlp_bias=True, head_dim=8)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    expected = {}
    for name, values in load_weights(folder).items():
        if "q_proj" in name or "k_proj" in name:
            starts = range(0, len(values), 8)
            values = values[[start + row for start in starts for row in (0, 4, 1, 5, 2, 6, 3, 7)]]
        expected[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
    np.testing.assert_equal(Converted(folder).tensors, expected)


def test_metadata(tmp_path):
    metadata = Converted(make_llama_folder(tmp_path / "tiny", head_dim=32)).metadata
    assert metadata["general.architecture"] == "llama"
    assert metadata["general.name"] == "tiny"
    assert {key[6:]: value for key, value in metadata.items() if key.startswith("llama.")} == {
        "vocab_size": 512,
        "context_length": 256,
        "embedding_length": 64,
        "feed_forward_length": 160,
        "block_count": 2,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 32,
        "attention.value_length": 32,
        "attention.layer_norm_rms_epsilon": np.float32(1e-5),
        "rope.dimension_count": 32,
        "rope.freq_base": 10_000,
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_theta": 500.0, "rope_scaling": None},
        {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 4.0}},
        {"rope_theta": 500.0, "rope_scaling": LLAMA3_ROPE},
        {"rope_parameters": {"rope_theta": 500.0, "rope_type": "linear", "factor": 4.0}},
        {"rope_parameters": {"rope_theta": 500.0, **LLAMA3_ROPE}},
    ],
)
def test_rope_frequencies_are_those_of_transformers(folder, settings):
    edit_json(folder / "config.json", **({"rope_parameters": ...} | settings))
    model = Converted(folder)
    frequencies = model.metadata["llama.rope.freq_base"] ** (-np.arange(0, 16, 2) / 16)
    frequencies /= model.tensors.get("rope_freqs.weight", 1)
    if model.metadata.get("llama.rope.scaling.type") == "linear":
        frequencies /= model.metadata["llama.rope.scaling.factor"]
    reference = transformers.LlamaForCausalLM(transformers.AutoConfig.from_pretrained(folder))
    np.testing.assert_allclose(frequencies, reference.model.rotary_emb.inv_freq, rtol=1e-6)


@pytest.mark.parametrize(
    ("weight_format", "file_type"), [("q8_0", 7), ("f16", 1), ("bf16", 32), ("f32", 0)]
)
def test_formats(folder, weight_format, file_type):
    model = Converted(folder, weight_format)
    kind = gguf.GGMLQuantizationType[weight_format.upper()]
    assert model.metadata["general.file_type"] == file_type
    for name, values in model.tensors.items():
        assert model.types[name] == ("F32" if values.ndim == 1 else kind.name)
    expected = gguf.dequantize(gguf.quantize(load_weights(folder)[UP], kind), kind)
    np.testing.assert_array_equal(model.tensors["blk.1.ffn_up.weight"], expected)


def test_rows_that_fill_no_whole_blocks_fall_back_to_f16(tmp_path):
    folder = make_llama_folder(tmp_path / "tiny", intermediate_size=99)
    model = Converted(folder, "q8_0")
    assert model.types["blk.1.ffn_up.weight"] == "Q8_0"
    assert model.types["blk.1.ffn_down.weight"] == "F16"
    expected = load_weights(folder)["model.layers.1.mlp.down_proj.weight"].astype(np.float16)
    np.testing.assert_array_equal(model.tensors["blk.1.ffn_down.weight"], expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_sources_widen_exactly(folder, dtype):
    weights = {name: torch.tensor(array).to(dtype) for name, array in load_weights(folder).items()}
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    converted = Converted(folder).tensors["blk.1.ffn_up.weight"]
    np.testing.assert_array_equal(converted, weights[UP].float())


def test_shards(folder, tmp_path):
    whole = Converted(folder)
    model = transformers.LlamaForCausalLM.from_pretrained(folder)
    model.save_pretrained(tmp_path / "shards", max_shard_size="150KB")
    (folder / "model.safetensors").unlink()
    for path in (tmp_path / "shards").glob("model*"):
        path.rename(folder / path.name)
    np.testing.assert_equal(Converted(folder).tensors, whole.tensors)

    (second,) = folder.glob("model-00002-*")
    second.unlink()
    with raises_one_line(ModelFileError, "lacks the shard", second.name):
        convert_model(folder)
    (folder / "model.safetensors.index.json").unlink()
    with raises_one_line(ModelFileError, "no model.safetensors.index.json"):
        convert_model(folder)


def test_a_tied_matrix_is_found_under_either_name(tmp_path):
    folder = make_llama_folder(tmp_path / "tiny", tie_word_embeddings=True)
    tensors = Converted(folder).tensors
    assert "output.weight" not in tensors
    with edited_weights(folder) as weights:
        weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    renamed = Converted(folder).tensors
    np.testing.assert_array_equal(renamed["token_embd.weight"], tensors["token_embd.weight"])


@pytest.mark.parametrize("window", [None, 256])
def test_mistral_without_an_active_window_is_llama(folder, window):
    llama = Converted(folder)
    edit_json(folder / "config.json", model_type="mistral", sliding_window=window)
    assert Converted(folder).metadata == llama.metadata


def test_an_active_window_becomes_the_context(folder):
    llama = Converted(folder)
    edit_json(folder / "config.json", model_type="mistral", sliding_window=64)
    with pytest.warns(ModelWarning, match="window of 64 tokens"):
        assert Converted(folder).metadata == llama.metadata | {"llama.context_length": 64}


def test_memory_is_bounded_by_a_slice_not_a_tensor(tmp_path):
    folder = make_llama_folder(tmp_path / "tiny", intermediate_size=1 << 17, num_hidden_layers=1)
    tensor_bytes = 64 * (1 << 17) * 4
    tracemalloc.start()
    try:
        convert_model(folder, weight_format="f16", progress=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < tensor_bytes / 2


@pytest.mark.parametrize("weight_format", ["q8_0", "f16", "bf16", "f32", "q4_0", "q4_k_m"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_non_finite_weights(folder, weight_format, value):
    with edited_weights(folder) as weights:
        weights[UP][7, 9] = value
    with raises_one_line(ModelFileError, UP, "NaN or infinity"):
        convert_model(folder, weight_format=weight_format, progress=False)


@pytest.mark.parametrize(
    ("weight_format", "value"), [("f16", 7e4), ("q8_0", 1e7), ("q4_0", 1e6), ("q5_0", 2e6)]
)
def test_overflow(folder, weight_format, value):
    with edited_weights(folder) as weights:
        weights[UP][7, 9] = value
    with raises_one_line(UnsupportedModelError, UP, f"overflows {weight_format.upper()}", "f32"):
        convert_model(folder, weight_format=weight_format, progress=False)
    assert Converted(folder).tensors["blk.1.ffn_up.weight"][7, 9] == value


def test_rotated_weights_are_refused(folder):
    (folder / "hadamard_packing.json").write_text("{}")
    with raises_one_line(UnsupportedModelError, "Hadamard rotation", "GGUF"):
        convert_model(folder, progress=False)


@pytest.mark.parametrize(
    ("changes", "error", "phrase"),
    [
        ({"model_type": "rwkv"}, UnsupportedModelError, "rwkv"),
        ({"quantization_config": {"quant_method": "awq"}}, UnsupportedModelError, "awq"),
        ({"rope_scaling": {"rope_type": "axial"}}, UnsupportedModelError, "axial"),
        ({"partial_rotary_factor": 0.5}, UnsupportedModelError, "partial_rotary_factor"),
        ({"hidden_act": "gelu"}, UnsupportedModelError, "gelu"),
        ({"architectures": ["LlamaForTokenClassification"]}, UnsupportedModelError, "TokenClass"),
        ({"num_hidden_layers": 1}, UnsupportedModelError, "model.layers.1."),
        ({"num_hidden_layers": 10**9}, ModelFileError, "lacks tensor model.layers.2."),
        ({"hidden_size": ...}, ModelFileError, "hidden_size"),
        ({"num_attention_heads": "4"}, ModelFileError, "num_attention_heads"),
        ({"rms_norm_eps": -1}, ModelFileError, "rms_norm_eps"),
        ({"head_dim": 15}, ModelFileError, "size 15"),
        ({"intermediate_size": 128}, ModelFileError, "(160, 64)"),
        ({"vocab_size": 500}, ModelFileError, "512 tokens"),
    ],
)
def test_refused_configs(folder, changes, error, phrase):
    edit_json(folder / "config.json", **changes)
    with raises_one_line(error, phrase):
        convert_model(folder)


def test_only_derived_tensors_are_skipped(folder):
    names = Converted(folder).tensors.keys()
    with edited_weights(folder) as weights:
        weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    assert Converted(folder).tensors.keys() == names
    with edited_weights(folder) as weights:
        weights["model.layers.0.self_attn.q_norm.weight"] = np.ones(16, np.float32)
    with raises_one_line(UnsupportedModelError, "q_norm"):
        convert_model(folder)


def test_integer_weights_are_refused(folder):
    with edited_weights(folder) as weights:
        weights[UP] = weights[UP].astype(np.int8)
    with raises_one_line(UnsupportedModelError, UP, "I8"):
        convert_model(folder)
