"""Converting models that can see: the mmproj file, and the text model beside it."""

import contextlib
import json
import re
import shutil
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from store_checks import Contents, assert_same_model, edited_weights, load_weights, raises_one_line

from support.hf_vision import VISION_FAMILIES, converted_files
from support.sizes import full, some_quick
from surefoot.convert import encoding
from surefoot.convert.architectures import describe_model
from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.converter import convert_projector, has_vision
from surefoot.convert.documents import Document
from surefoot.convert.towers import describe_tower
from surefoot.convert.towers.settings import Settings
from surefoot.errors import ModelFileError, SurefootError, UnsupportedModelError

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
# Where llama.cpp's converter writes a value that is not the model's, and that readers do not use.
CORRECTED = {
    "qwen2vl": {"vision.feed_forward_length": 320},
    "llava": {"vision.projection_dim": 64},
}


def copy_of(name, tmp_path):
    return shutil.copytree(VISION_FAMILIES[name].folder(), tmp_path / name)


def checkpoint_of(folder):
    return Checkpoint(str(folder), "tiny", [p.name for p in folder.iterdir()], folder.joinpath)


def projector_of(folder, weight_format="f32"):
    convert_projector(checkpoint_of(folder), path := folder / "mmproj.gguf", weight_format, False)
    return Contents(path)


@contextlib.contextmanager
def edited(path):
    yield (fields := json.loads(path.read_text()))
    path.write_text(json.dumps(fields))


def change(folder, place, changes):
    """`place` is a file, or a section of the config."""
    with edited(folder / (place if place.endswith(".json") else CONFIG)) as fields:
        fields.get(place, fields).update(changes)


def assert_converts_as(folder, name, tmp_path):
    usual = VISION_FAMILIES[name].files(tmp_path / "usual")
    for ours, expected in zip(converted_files(folder, tmp_path / "other"), usual, strict=True):
        assert ours.read_bytes() == expected.read_bytes(), ours.name


@pytest.mark.full
@pytest.mark.parametrize("name", VISION_FAMILIES)
def test_tensors_and_metadata_are_those_of_llama_cpp(name, tmp_path):
    family = VISION_FAMILIES[name]
    model, tower = map(Contents, family.files(tmp_path))
    their_model, theirs = map(Contents, family.peer_files())
    assert_same_model(model, their_model)

    expected = {k: v for k, v in theirs.tensors.items() if not re.match(r"(mm\.)?a\.", k)}
    if name == "llava":  # Its script still swaps these names.
        swap = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
        expected = {re.sub(r"ffn_\w+", lambda m: swap[m[0]], k): v for k, v in expected.items()}
    if tower.settings.get("projector_type") == "pixtral":  # It loses this, though readers need it.
        row = model.vocabulary["tokens"].index("[IMG_BREAK]")
        expected["v.token_embd.img_break"] = model.tensors["token_embd.weight"][row]
    assert tower.tensors.keys() == expected.keys()
    for key, values in expected.items():
        # It keeps a few matrices in F16, whose smallest numbers are coarser than BF16's.
        rounding = 2**-25 if theirs.types.get(key) == "F16" else 0
        np.testing.assert_allclose(tower.tensors[key], values, 0, rounding, err_msg=key)

    settings = {key: value for key, value in theirs.settings.items() if "audio" not in key}
    assert tower.settings == settings | CORRECTED.get(name, {})
    for key in settings:
        assert tower.metadata_types[f"clip.{key}"] == theirs.metadata_types[f"clip.{key}"], key
    assert (tower.metadata["general.type"], tower.metadata["general.name"]) == ("mmproj", "tiny")


@pytest.mark.parametrize("name", some_quick(VISION_FAMILIES, ["qwen3vl"]))
def test_slices_may_end_anywhere(name, tmp_path, monkeypatch):
    folder = copy_of(name, tmp_path)
    whole = projector_of(folder).path.read_bytes()
    monkeypatch.setattr(encoding, "_SLICE_VALUES", 37 * 64)
    assert projector_of(folder).path.read_bytes() == whole


@pytest.mark.full
def test_memory_does_not_grow_with_a_tensor(tmp_path):
    folder, side = copy_of("gemma4-unified", tmp_path), 3 * 160
    change(folder, "vision_config", {"patch_size": side // 3, "mm_posemb_size": 2**18})
    with edited_weights(folder) as weights:
        shapes = {"patch_dense.weight": (64, 3 * side**2), "pos_embedding": (2**18, 2, 64)}
        shapes |= dict.fromkeys(("patch_ln1.weight", "patch_ln1.bias"), 3 * side**2)
        weights |= {f"model.vision_embedder.{k}": np.ones(v, "f2") for k, v in shapes.items()}
    tracemalloc.start()
    convert_projector(checkpoint_of(folder), tmp_path / "mmproj.gguf", "f32", False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (tmp_path / "mmproj.gguf").stat().st_size > 300e6
    assert peak < 50e6


@pytest.mark.full
@pytest.mark.parametrize("weight_format", ["f16", "bf16", "q8_0"])
@pytest.mark.parametrize("name", ["qwen25vl", "gemma4-e", "gemma3", "mistral3"])
def test_only_what_readers_take_in_any_format_is_in_it(name, weight_format, tmp_path):
    file = projector_of(copy_of(name, tmp_path), weight_format)
    for key, values in file.tensors.items():
        kind = weight_format.upper()
        is_transposed = (name, key) == ("gemma3", "mm.input_projection.weight")
        if values.ndim == 1 or "position_embd" in key:
            kind = "F32"
        elif "patch_" in key:
            kind = "F16" if kind == "F16" and name != "gemma3" else "F32"
        elif is_transposed or (kind == "Q8_0" and values.shape[-1] % 32):
            kind = "F16"
        assert file.types[key] == kind, key


# The names in the releases, and those that one version of transformers or another saves.
LLAVA_5 = {
    r"^language_model\.lm_head": "lm_head",
    r"^language_model\.model": "model.language_model",
    r"^(vision_tower|multi_modal)": r"model.\1",
}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "renames"),
    [
        ("qwen25vl", {r"^model\.": "model.language_model.", "^visual": "model.visual"}),
        ("qwen3vl", {r"^model\.visual": "visual", r"^model\.language_model": "model"}),
        ("gemma3", {r"vision_model\.": ""}),
        ("gemma3", LLAVA_5),
        ("llava", LLAVA_5 | {r"vision_model\.": ""}),
        ("mistral3", LLAVA_5),
        ("smolvlm", {r"^model\.": ""}),
        ("gemma4-unified", {r"embed_vision": r"\g<0>.multimodal_embedder"}),
        ("gemma4-unified", {"vision_embedder": "embed_vision"}),
    ],
)
def test_prefixes(name, renames, tmp_path):
    folder = copy_of(name, tmp_path)
    with edited_weights(folder) as weights:
        released = set(weights)
        for old, new in renames.items():
            found = [key for key in weights if re.search(old, key)]
            weights |= {re.sub(old, new, key): weights.pop(key) for key in found}
    assert weights.keys() != released
    assert_converts_as(folder, name, tmp_path)


@pytest.mark.full
def test_experts_may_have_a_row_for_each_output(tmp_path):
    folder = copy_of("qwen3vlmoe", tmp_path)
    with edited_weights(folder) as weights:
        weights |= {k: w.swapaxes(1, 2).copy() for k, w in weights.items() if ".experts." in k}
    assert_converts_as(folder, "qwen3vlmoe", tmp_path)


@pytest.mark.full
def test_what_no_picture_passes_through_is_left_out(tmp_path):
    folder = copy_of("gemma3", tmp_path)
    with edited_weights(folder) as weights:
        weights["vision_tower.vision_model.head.probe"] = np.ones((1, 1, 144), "f4")
        weights["vision_tower.vision_model.embeddings.position_ids"] = np.arange(256)[None]
    assert_converts_as(folder, "gemma3", tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen2vl", "qwen25vl"])
def test_qwens_first_configs_are_flat(name, tmp_path):
    folder = copy_of(name, tmp_path)
    with edited(folder / CONFIG) as config:
        text = config.pop("text_config")
        rope = text.pop("rope_parameters")
        config |= text | {"model_type": config["model_type"], "rope_theta": rope["rope_theta"]}
        config["rope_scaling"] = {"type": "mrope", "mrope_section": rope["mrope_section"]}
        config["vision_config"]["in_chans"] = config["vision_config"].pop("in_channels")
    with edited(folder / PROCESSOR) as processor:
        least, most = (processor["size"][f"{end}_edge"] for end in ("shortest", "longest"))
        processor |= {"min_pixels": least, "max_pixels": most, "size": None}
    assert_converts_as(folder, name, tmp_path)


@pytest.mark.full
def test_transformers_5_nests_the_processors_settings(tmp_path):
    folder = copy_of("smolvlm", tmp_path)
    nested = {"image_processor": json.loads((folder / PROCESSOR).read_text())}
    (folder / "processor_config.json").write_text(json.dumps(nested))
    (folder / PROCESSOR).unlink()
    assert_converts_as(folder, "smolvlm", tmp_path)


@pytest.mark.full
@pytest.mark.parametrize(
    ("model_type", "fields"),
    [
        *((name, {}) for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5")),
        *((name, {}) for name in ("gemma3", "gemma4", "gemma4_unified", "idefics3", "smolvlm")),
        ("llava", {"text_config": {"model_type": "llama"}}),
        ("llava", {"text_config": {"model_type": "mistral", "sliding_window": None}}),
        ("mistral3", {"vision_config": {"model_type": "pixtral"}}),
    ],
)
def test_defaults_are_those_of_transformers(model_type, fields, tmp_path):
    import transformers

    text = {"vocab_size": 1000, "hidden_size": 1024, "intermediate_size": 96}
    text |= {"num_hidden_layers": 12, "num_attention_heads": 32}
    text |= {"num_experts": 16, "moe_intermediate_size": 32} if "moe" in model_type else {}
    text |= {"sliding_window": 2**20, "vocab_size_per_layer_input": 1000}
    fields = {"text_config": text, "vision_config": {"image_size": 448}} | fields
    spelled_out = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(fields)))
    folder = copy_of("mistral3", tmp_path)
    (folder / PROCESSOR).write_text("{}")
    np.testing.assert_equal(
        described(folder, {"model_type": model_type, **fields}),
        described(folder, json.loads(spelled_out.to_json_string(False))),
    )


def described(folder, fields):
    config = Document(CONFIG, fields)
    text = describe_model(config)
    tower = describe_tower(Settings(checkpoint_of(folder), config, text))
    rules = [*tower.model_rules, *tower.block_rules(0), *text.block_rules(0)]
    return text.metadata, tower.metadata, [(rule.target, rule.shape) for rule in rules]


@pytest.mark.parametrize(
    ("name", "place", "changes", "recorded"),
    [
        (
            "qwen3vl",  # As released.
            PROCESSOR,
            {"size": {"shortest_edge": 65_536, "longest_edge": 16_777_216}},
            {"image_min_pixels": 65_536},
        ),
        ("qwen3vl", PROCESSOR, {"max_pixels": 50_000}, {"image_max_pixels": 50_000}),
        (
            "qwen3vl",
            PROCESSOR,
            {"do_normalize": False},
            {"image_mean": [0] * 3, "image_std": [1] * 3},
        ),
        full("gemma3", PROCESSOR, {"image_std": 0.25}, {"image_std": [0.25] * 3}),
        full("gemma3", CONFIG, {"mm_tokens_per_image": 64}, {"projector.scale_factor": 2}),
        full("gemma4", "vision_config", {"pooling_kernel_size": 2}, {"projector.scale_factor": 2}),
        full("smolvlm", PROCESSOR, {"do_image_splitting": False}, {"preproc_image_size": 96}),
        full("mistral3", PROCESSOR, {"size": {"longest_edge": 84}}, {"image_size": 84}),
        full(
            "llava", CONFIG, {"vision_feature_layer": -1}, {"block_count": 3, "feature_layer": [3]}
        ),
        full(
            "llava", CONFIG, {"vision_feature_layer": 1}, {"block_count": 1, "feature_layer": [1]}
        ),
    ],
)
def test_what_readers_would_not_assume_is_recorded(name, place, changes, recorded, tmp_path):
    folder = copy_of(name, tmp_path)
    usual = projector_of(folder).settings
    change(folder, place, changes)
    assert projector_of(folder).settings == usual | {f"vision.{k}": v for k, v in recorded.items()}


@pytest.mark.parametrize(
    ("name", "place", "key", "value"),
    [
        ("qwen3vl", "vision_config", "hidden_act", "relu"),
        ("qwen3vl", "vision_config", "spatial_merge_size", 3),
        ("qwen3vl", "vision_config", "deepstack_visual_indexes", [1, 0]),
        ("qwen3vl", "vision_config", "deepstack_visual_indexes", [0, 3]),
        ("qwen3vl", "vision_config", "in_channels", 4),
        ("qwen3vl", PROCESSOR, "rescale_factor", 0.5),
        full("qwen25vl", "vision_config", "window_size", 56),
        full("qwen25vl", "vision_config", "fullatt_block_indexes", [1, 2]),
        full("gemma4", "vision_config", "rope_parameters", {"rope_theta": 1e4}),
        full("gemma4", "text_config", "use_bidirectional_attention", None),
        full("gemma4-e", "text_config", "use_bidirectional_attention", "vision"),
        full("gemma3", PROCESSOR, "do_pan_and_scan", True),
        full("mistral3", CONFIG, "vision_feature_layer", -2),
        full("llava", CONFIG, "vision_feature_layer", [-2, -1]),
        full("llava", "vision_config", "model_type", "siglip_vision_model"),
        full("llava", "text_config", "model_type", "mamba"),
    ],
)
def test_unsupported_settings_are_named_before_the_weights_are_read(
    name, place, key, value, tmp_path
):
    folder = copy_of(name, tmp_path)
    change(folder, place, {key: value})
    (folder / "model.safetensors").write_bytes(b"")
    with raises_one_line(UnsupportedModelError, key):
        projector_of(folder)


@pytest.mark.full
@pytest.mark.parametrize("name", VISION_FAMILIES)
def test_no_damaged_field_escapes_as_another_error(name, tmp_path):
    folder = copy_of(name, tmp_path)
    for place in (CONFIG, "vision_config", PROCESSOR):
        path = folder / (PROCESSOR if place == PROCESSOR else CONFIG)
        fields = json.loads(sound := path.read_text())
        for key in fields.get(place, fields):
            for bad in (None, 0, 1, -1, 2**32 - 1, 1e38, float("nan"), "x", [], [[]], {"x": 1}):
                change(folder, place, {key: bad})
                with contextlib.suppress(SurefootError):
                    convert_projector(checkpoint_of(folder), tmp_path / "mmproj", "f32", False)
            path.write_text(sound)
    assert projector_of(folder).tensors


def test_which_checkpoints_have_vision(tmp_path):
    folder = copy_of("qwen3vl", tmp_path)
    assert has_vision(checkpoint_of(folder))
    for changes in ({"model_type": "qwen3"}, {"model_type": "gemma4", "vision_config": None}):
        change(folder, CONFIG, changes)
        assert not has_vision(checkpoint_of(folder))
        with raises_one_line(UnsupportedModelError, "no tower"):
            projector_of(folder)


def test_a_missing_part_is_named(tmp_path):
    folder = copy_of("qwen3vl", tmp_path)
    for part, phrase in [("pos_embed", "lacks tensor pos_embed"), ("", "only the text model's")]:
        with edited_weights(folder) as weights:
            for key in [key for key in weights if f"visual.{part}" in key]:
                del weights[key]
        with raises_one_line(ModelFileError, phrase):
            projector_of(folder)
    (folder / PROCESSOR).unlink()
    with raises_one_line(ModelFileError, PROCESSOR):
        projector_of(folder)


def test_only_the_towers_shards_are_read(tmp_path):
    folder = copy_of("qwen3vl", tmp_path)
    usual, weights = projector_of(folder).path.read_bytes(), load_weights(folder)
    (folder / "model.safetensors").rename(folder / "text.safetensors").write_bytes(b"")
    tower = {key: values for key, values in weights.items() if "visual" in key}
    safetensors.numpy.save_file(tower, folder / "tower.safetensors")
    shards = {key: f"{'tower' if key in tower else 'text'}.safetensors" for key in weights}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert projector_of(folder).path.read_bytes() == usual


@pytest.mark.full
def test_a_clamp_that_was_never_set_clamps_nothing(tmp_path):
    folder = copy_of("gemma4-e", tmp_path)
    with edited_weights(folder) as weights:
        key = "model.vision_tower.encoder.layers.0.mlp.up_proj.input_min"
        weights[key] = np.array(-np.inf, "f4")
    assert projector_of(folder).tensors["v.blk.0.ffn_up.input_min"] == np.finfo("f4").min


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen25vl", "gemma3"])
def test_an_adapter_is_merged_into_the_tower_too(name, tmp_path):
    import peft
    import transformers

    folder, merged = copy_of(name, tmp_path), copy_of(name, tmp_path / "merged")
    model = getattr(transformers, VISION_FAMILIES[name].model_class).from_pretrained(folder)
    usual = projector_of(folder).tensors
    adapted = peft.get_peft_model(
        model, peft.LoraConfig(r=2, target_modules=["qkv", "q_proj"], init_lora_weights=False)
    )
    adapted.save_pretrained(folder)
    adapted.merge_and_unload().save_pretrained(merged)
    ours, expected = projector_of(folder).tensors, projector_of(merged).tensors
    assert abs(ours["v.blk.1.attn_q.weight"] - usual["v.blk.1.attn_q.weight"]).max() > 0.01
    for key, values in expected.items():
        np.testing.assert_allclose(ours[key], values, atol=1e-6, err_msg=key)
