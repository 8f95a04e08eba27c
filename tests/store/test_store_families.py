"""The ways in which the families' checkpoints store their tensors."""

import re
import tracemalloc

import gguf
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from store_checks import Contents, Converted, copy_of, edited_weights, raises_one_line
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.hf_families import FAMILIES, cases
from support.hf_models import edit_json
from support.hf_releases import edited_tensors
from surefoot.convert import encoding
from surefoot.errors import DownloadError, ModelFileError, UnsupportedModelError
from surefoot.store import convert_model

pytestmark = pytest.mark.usefixtures("own_cache")

Q8_0 = gguf.GGMLQuantizationType.Q8_0
EXPERTS = "model.layers.1.mlp.experts"


def assert_converts_as(folder, name):
    np.testing.assert_equal(Converted(folder).tensors, Converted(FAMILIES[name].folder()).tensors)


@pytest.mark.parametrize("name", cases(FAMILIES))
def test_slices_may_end_anywhere(name, tmp_path, monkeypatch):
    whole = FAMILIES[name].gguf(tmp_path).read_bytes()
    monkeypatch.setattr(encoding, "_SLICE_VALUES", 7 * 64)
    assert FAMILIES[name].gguf(tmp_path).read_bytes() == whole


@pytest.mark.parametrize("name", ["qwen35moe", "gemma4-moe", "gpt-oss", "gpt-oss-mxfp4", "gpt2"])
def test_only_what_readers_take_quantized_is_quantized(name, tmp_path):
    exact = Contents(FAMILIES[name].gguf(tmp_path))
    small = Contents(FAMILIES[name].gguf(tmp_path, "q8_0"))
    for key, values in exact.tensors.items():
        kind = "Q8_0"
        if values.ndim == 1 or re.search(r"bias|ffn_gate_inp|conv1d|position_embd", key):
            kind = "F32"
        elif name == "gpt-oss-mxfp4" and "_exps" in key:
            kind = "MXFP4"
        assert small.types[key] == kind, key
        if kind == "Q8_0":
            values = gguf.dequantize(gguf.quantize(values, Q8_0), Q8_0)
        np.testing.assert_array_equal(small.tensors[key], values)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("gemma3-linear", "language_model.model.", "model.language_model."),
        ("gemma3-linear", "vision_tower.", "model.vision_tower.vision_model."),
        ("mistral3", "language_model.lm_head.", "lm_head."),
        ("qwen35", "model.language_model.", "model."),
        ("qwen3", "model.", ""),
        ("gpt2", "transformer.", ""),
    ],
)
def test_prefixes(name, old, new, tmp_path):
    folder = copy_of(name, tmp_path)
    with edited_weights(folder) as weights:
        renamed = [key for key in weights if key.startswith(old)]
        weights |= {key.replace(old, new, 1): weights.pop(key) for key in renamed}
    assert renamed
    assert_converts_as(folder, name)


def test_one_tensor_under_two_prefixes_is_refused(tmp_path):
    folder = copy_of("qwen3", tmp_path)
    with edited_weights(folder) as weights:
        weights["norm.weight"] = weights["model.norm.weight"] + 1
    with raises_one_line(UnsupportedModelError, "norm.weight"):
        convert_model(folder)


def test_gemmas_copy_of_its_embedding_is_left_out(tmp_path):
    folder = copy_of("gemma2", tmp_path)
    with edited_weights(folder) as weights:
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    assert_converts_as(folder, "gemma2")


def test_gemma4_does_without_the_unused_keys_of_layers_that_share(tmp_path):
    folder = copy_of("gemma4", tmp_path)
    with edited_weights(folder) as weights:
        for key in [key for key in weights if re.search(r"[34]\.self_attn\.[kv]_", key)]:
            del weights[key]
    usual = Converted(FAMILIES["gemma4"].folder()).tensors
    assert Converted(folder).tensors.keys() == {
        k for k in usual if not re.search("[34].attn_[kv]", k)
    }


@pytest.mark.parametrize("name", ["qwen35moe", "gemma4-moe"])
def test_fused_experts_may_come_one_by_one(name, tmp_path):
    folder = copy_of(name, tmp_path)
    with edited_weights(folder) as weights:
        for key in [key for key in weights if key.endswith("experts.down_proj")]:
            module = key.removesuffix(".down_proj")
            gates, ups = np.split(weights.pop(f"{module}.gate_up_proj"), 2, axis=1)
            for kind, matrices in {"gate": gates, "up": ups, "down": weights.pop(key)}.items():
                weights |= {f"{module}.{i}.{kind}_proj.weight": m for i, m in enumerate(matrices)}
    assert_converts_as(folder, name)


@pytest.mark.parametrize("name", ["mixtral", "qwen3moe"])
def test_single_experts_may_come_fused(name, tmp_path):
    folder = copy_of(name, tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert f"{EXPERTS}.gate_up_proj" in model.state_dict()
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    assert_converts_as(folder, name)


def test_a_missing_expert_is_named(tmp_path):
    folder = copy_of("qwen3moe", tmp_path)
    with edited_weights(folder) as weights:
        del weights[f"{EXPERTS}.4.up_proj.weight"]
    with raises_one_line(ModelFileError, f"lacks tensor {EXPERTS}.4.up_proj.weight"):
        convert_model(folder)


def test_mxfp4_keeps_its_values():
    folder = FAMILIES["gpt-oss-mxfp4"].folder()
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    parts = (stored[f"{EXPERTS}.gate_up_proj_{part}"] for part in ("blocks", "scales"))
    both = convert_moe_packed_tensors(*parts, dtype=torch.float32).mT
    tensors = Converted(folder, "q4_0").tensors
    np.testing.assert_array_equal(tensors["blk.1.ffn_gate_exps.weight"], both[:, 0::2])
    np.testing.assert_array_equal(tensors["blk.1.ffn_up_exps.weight"], both[:, 1::2])


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [(lambda s: np.full_like(s, 255), "NaN"), (lambda s: s[:-1], "does not fit its scales")],
)
def test_damaged_mxfp4_scales(damage, phrase, tmp_path):
    folder, key = copy_of("gpt-oss-mxfp4", tmp_path), f"{EXPERTS}.down_proj_scales"
    with edited_weights(folder) as weights:
        weights[key] = damage(weights[key])
    with raises_one_line(ModelFileError, f"{EXPERTS}.down_proj_", phrase):
        convert_model(folder, progress=False)


@pytest.mark.parametrize(
    ("name", "tile"), [("ministral3", None), ("qwen3moe", [48, 24]), ("qwen35moe", [48, 24])]
)
def test_fp8_is_widened_by_its_scales(name, tile, tmp_path):
    torch.manual_seed(0)
    packed, plain = copy_of(name, tmp_path / "packed"), copy_of(name, tmp_path / "plain")
    with edited_tensors(packed) as stored, edited_tensors(plain) as widened:
        for key in [key for key in stored if re.search(r"model\.layers\..*_proj", key)]:
            *outer, height, width = stored[key].shape
            codes = torch.randint(256, stored[key].shape, dtype=torch.uint8)
            codes = codes.masked_fill(codes & 127 == 127, 0).view(torch.float8_e4m3fn)
            if tile:
                scales = torch.rand(*outer, -(-height // tile[0]), -(-width // tile[1]))
                spread = scales.repeat_interleave(tile[0], -2).repeat_interleave(tile[1], -1)
                widened[key] = codes.float() * spread[..., :height, :width]
            else:
                scales = torch.rand((), dtype=torch.bfloat16)
                stored[key.replace("weight", "activation_scale")] = torch.ones(())
                widened[key] = codes.float() * scales.float()
            stored |= {key: codes, f"{key}_scale_inv": scales}
    settings = {"quant_method": "fp8", "weight_block_size": tile}
    edit_json(packed / "config.json", quantization_config=settings)
    np.testing.assert_equal(Converted(packed).tensors, Converted(plain).tensors)

    with edited_tensors(packed) as stored:
        stored[f"{key}_scale_inv"] = torch.ones(9, 9)
    with raises_one_line(ModelFileError, "does not fit its scales"):
        convert_model(packed)
    with edited_tensors(packed) as stored:
        del stored[f"{key}_scale_inv"]
    with raises_one_line(UnsupportedModelError, key, "F8_E4M3"):
        convert_model(packed)


@pytest.mark.parametrize("name", ["gpt-oss", "mixtral"])
def test_memory_is_bounded_by_a_slice_not_an_expert(name, monkeypatch):
    monkeypatch.setattr(encoding, "_SLICE_VALUES", 1 << 15)
    inner = 1 << 13
    sizes = {"num_hidden_layers": 1, "num_local_experts": 2, "num_experts_per_tok": 1}
    folder = FAMILIES[name].varied(intermediate_size=inner, **sizes).folder()
    tracemalloc.start()
    try:
        convert_model(folder, weight_format="f16", progress=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 64 * inner * 4  # One matrix of one expert.


@pytest.mark.parametrize(
    ("repository", "source", "target"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "bert.pooler.dense.weight", "cls.weight"),
        pytest.param(
            "openai-community/gpt2",
            "h.11.mlp.c_fc.weight",
            "blk.11.ffn_up.weight",
            marks=pytest.mark.full,
        ),
    ],
)
def test_real_models_convert_by_name(repository, source, target):
    try:
        path = convert_model(repository, weight_format="f32", progress=False)
        original = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")
    with safetensors.safe_open(original, "np") as file:
        expected = file.get_tensor(source)
    found = next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == target)
    np.testing.assert_array_equal(found.data, expected.T if ".c_" in source else expected)
