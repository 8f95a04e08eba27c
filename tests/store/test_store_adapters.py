"""A PEFT adapter beside the weights gives what peft computes, or is refused by name."""

import shutil
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from store_checks import Contents, Converted, copy_of, edited_weights, raises_one_line

from support.hf_families import FAMILIES
from support.hf_models import edit_json, make_llama_folder
from support.hub_server import folder_contents, stand_in_hub
from support.peft_adapters import relative_errors, saved_adapter
from surefoot import Llama
from surefoot.convert import encoding
from surefoot.errors import ModelFileError, ModelNotFoundError, UnsupportedModelError
from surefoot.store import catalog, convert_model, resolve_model
from surefoot.store import folder as folders
from surefoot.store.cache import converted_path
from surefoot.store.listings import Listing, remember
from surefoot.store.records import NAMED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = list(range(5, 45))
LINEAR = {"target_modules": "all-linear"}
TIED = {"tie_word_embeddings": True}


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with stand_in_hub(tmp_path) as hub:
        yield hub


def add_adapter(folder, model_class=transformers.AutoModelForCausalLM, **settings):
    """Saves a random adapter into a checkpoint's folder, and returns peft's model."""
    base = model_class.from_pretrained(folder, attn_implementation="eager")
    return saved_adapter(base, folder, **settings)


def our_logits(folder):
    path = convert_model(folder, weight_format="f32", progress=False, vision=False)
    with Llama(path, device="cpu", logits_all=True, n_ctx=256) as llm:
        llm.eval(TOKENS)
        return np.array(llm.scores[: len(TOKENS)])


@torch.no_grad()
def error_against(model, logits):
    expected = model(torch.tensor([TOKENS])).logits[0].numpy()
    return relative_errors(logits, expected).max()


def assert_applied(folder, **settings):
    plain = our_logits(folder)
    model = add_adapter(folder, **settings)
    assert error_against(model, our_logits(folder)) < 0.005 < 0.02 < error_against(model, plain)


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        ({}, LINEAR),
        ({}, LINEAR | {"use_rslora": True}),
        ({}, LINEAR | {"use_dora": True}),
        ({}, LINEAR | {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"1\.mlp\..*": 20}}),
        ({}, {"target_modules": ["embed_tokens", "lm_head"]}),
        ({}, {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "input_layernorm"]}),
        ({"attention_bias": True}, {"target_modules": ["k_proj", "v_proj"], "lora_bias": True}),
        ({"attention_bias": True}, {"target_modules": ["v_proj"], "bias": "all"}),
        (TIED, LINEAR),
        (TIED, {"target_modules": ["lm_head"]}),
        (TIED, {"target_modules": ["embed_tokens"]}),
        (TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        (TIED, {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]}),
        (TIED, LINEAR | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
    ids=lambda fields: " ".join(map(str, fields)),
)
def test_each_kind_of_lora_is_merged_as_peft_runs_it(tmp_path, monkeypatch, config, settings):
    monkeypatch.setattr(encoding, "_SLICE_VALUES", 3000)
    assert_applied(make_llama_folder(tmp_path / "tiny", **config), **settings)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", LINEAR | {"use_dora": True}),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("gpt2", {"target_modules": ["wte", "wpe", "c_attn", "lm_head"]}),
                ("gemma2", {"target_modules": ["embed_tokens", "q_proj", "up_proj"]}),
                ("gemma2", {"target_modules": ["lm_head"]}),
                ("gemma3-linear", LINEAR),
                ("gemma4", {"target_modules": r".*language_model.*(q|down)_proj|lm_head"}),
                *((family, LINEAR) for family in ("qwen2", "qwen3", "phi3", "granite", "qwen35")),
                ("mistral3", LINEAR),
            ]
        ),
    ],
)
def test_other_families(tmp_path, family, settings):
    model_class = getattr(transformers, FAMILIES[family].model_class)
    assert_applied(copy_of(family, tmp_path), model_class=model_class, **settings)


def test_a_rerankers_adapter_and_head(tmp_path):
    folder = copy_of("bert-reranker", tmp_path)
    model_class = transformers.BertForSequenceClassification
    merged = shutil.copytree(folder, tmp_path / "merged")
    model = add_adapter(folder, model_class, task_type="SEQ_CLS", **LINEAR)
    model.merge_and_unload().save_pretrained(merged)
    ours, theirs = Converted(folder).tensors, Converted(merged).tensors
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6)


@pytest.fixture(scope="module")
def adapted_once(tmp_path_factory):
    folder = make_llama_folder(tmp_path_factory.mktemp("adapted") / "tiny", **TIED)
    add_adapter(folder, **LINEAR)
    return folder


@pytest.fixture
def adapted(adapted_once, tmp_path):
    return shutil.copytree(adapted_once, tmp_path / "tiny")


def without_adapter(folder):
    return {name: data for name, data in folder_contents(folder).items() if "adapter" not in name}


def test_transformers_loads_the_folder_as_we_do(adapted):
    model = transformers.AutoModelForCausalLM.from_pretrained(adapted)
    assert model.peft_config
    assert error_against(model, our_logits(adapted)) < 0.005
    assert "output.weight" not in Converted(adapted).tensors  # The pair stays tied.


def test_an_embedding_that_is_saved_with_its_lora_replaces_both_of_a_tied_pair(tmp_path):
    folder = make_llama_folder(tmp_path / "tiny", **TIED)
    model = add_adapter(folder, target_modules=["embed_tokens"])
    with edited_weights(folder) as weights:
        weights["model.embed_tokens.weight"] *= 2
    assert error_against(model, our_logits(folder)) < 0.005


@pytest.mark.parametrize(
    "change",
    [
        {"peft_type": "IA3"},
        {"peft_type": "PROMPT_TUNING"},
        {"init_lora_weights": "pissa"},
        {"task_type": "SEQ_CLS"},
        {"alora_invocation_tokens": [1]},
        {"layer_replication": [[0, 2], [0, 2]]},
        {"target_parameters": ["experts.down_proj"]},
        {"trainable_token_indices": [1]},
        {"kasa_config": {"beta": 1}},
        {"use_some_future_variant": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_kinds_are_refused_before_any_weights_come(hub, adapted, change):
    edit_json(adapted / "adapter_config.json", **change)
    hub.publish("acme/tuned", adapted)
    [(key, value)] = change.items()
    with raises_one_line(UnsupportedModelError, f"{key} = {value!r}", "merge_and_unload"):
        resolve_model("acme/tuned")
    assert hub.downloads == ["config.json", "adapter_config.json"]


@pytest.mark.parametrize(
    ("name", "shape", "error"),
    [
        ("model.layers.0.mlp.up_proj.lora_E", (4, 1), UnsupportedModelError),
        ("model.layers.0.mlp.up_proj.lora_B.bias", (160,), UnsupportedModelError),
        ("model.layers.0.mlp.up_proj.lora_A.weight", (5, 64), UnsupportedModelError),
        ("model.layers.0.mlp.up_proj.lora_A.weight", (4, 65), ModelFileError),
        ("model.layers.9.mlp.up_proj.lora_A.weight", (4, 64), UnsupportedModelError),
        ("score.weight", (2, 64), UnsupportedModelError),
        ("model.embed_tokens.weight", (520, 64), ModelFileError),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(adapted, name, shape, error):
    path = adapted / "adapter_model.safetensors"
    weights = safetensors.numpy.load(path.read_bytes())
    weights[f"base_model.model.{name}"] = np.ones(shape, np.float32)
    safetensors.numpy.save_file(weights, path)
    with raises_one_line(error, "PEFT adapter", name.partition(".lora_")[0]):
        convert_model(adapted)


def test_an_adapter_that_is_not_all_there(adapted):
    (adapted / "model.safetensors").rename(adapted / "aside")
    with raises_one_line(ModelNotFoundError, "PEFT adapter but no model"):
        resolve_model(adapted)
    (adapted / "aside").rename(adapted / "model.safetensors")
    (adapted / "adapter_model.safetensors").rename(adapted / "adapter_model.bin")
    with raises_one_line(UnsupportedModelError, "adapter_model.bin", "pickle"):
        resolve_model(adapted)
    (adapted / "adapter_model.bin").unlink()
    with raises_one_line(ModelFileError, "without adapter_model.safetensors"):
        resolve_model(adapted)


def test_a_repositorys_adapter_goes_on_the_base_that_it_names(hub, adapted):
    expected = convert_model(adapted, progress=False).read_bytes()
    hub.publish("local/tiny", adapted)  # It names a folder, so the weights beside it are the base.
    assert resolve_model("local/tiny", progress=False).read_bytes() == expected

    hub.publish("acme/base", without_adapter(adapted))
    with edited_weights(adapted) as weights:  # As if the adapter had been merged into them.
        weights["model.layers.0.mlp.up_proj.weight"] += 1
    edit_json(adapted / "adapter_config.json", base_model_name_or_path="acme/base")
    hub.publish("merged/tiny", adapted)
    assert resolve_model("merged/tiny", progress=False).read_bytes() == expected
    hub.reachable = False
    assert resolve_model("merged/tiny").read_bytes() == expected


def cache_as_version_0_1(folder):
    stamps = [
        (path.name, path.stat().st_size, path.stat().st_mtime_ns)
        for path in sorted(folder.iterdir())
        if path.suffix != ".md"
    ]
    source = f"{folder.name}-{folders._digest(str(folder.resolve()))}"
    path = converted_path(source, folders._digest(stamps), "q8_0")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"old")
    return path


def test_a_folders_old_conversion_stays_unless_it_lacks_an_adapter(adapted):
    old = cache_as_version_0_1(adapted)
    assert resolve_model(adapted, progress=False).read_bytes().startswith(b"GGUF")
    assert not old.exists()
    for path in adapted.glob("adapter*"):
        path.unlink()
    old = cache_as_version_0_1(adapted)
    assert resolve_model(adapted) == old


@pytest.mark.parametrize("has_adapter", [False, True])
def test_a_repositorys_old_conversion_likewise(hub, adapted, tmp_path, has_adapter):
    files = folder_contents(adapted) if has_adapter else without_adapter(adapted)
    commit = hub.publish("acme/tiny", files)
    remember("acme/tiny", "main", Listing(commit, tuple(files)))
    old = tmp_path / f"surefoot-cache/v1/converted/acme--tiny-{commit[:12]}-q8_0.gguf"
    old.parent.mkdir()
    old.write_bytes(b"old")
    NAMED.save(catalog.Entry("acme/tiny", old, "hub"))
    assert (catalog.find("acme/tiny") is None) == has_adapter
    path = resolve_model("acme/tiny", progress=False)
    assert (path != old) == has_adapter
    assert catalog.find("acme/tiny").path == path


@pytest.mark.full
def test_merging_holds_no_whole_matrix(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_SLICE_VALUES", 1 << 14)
    inner = 1 << 15
    folder = make_llama_folder(tmp_path / "wide", intermediate_size=inner, num_hidden_layers=1)
    add_adapter(folder, target_modules=["up_proj", "down_proj"], use_dora=True, r=2)
    convert_model(folder, progress=False)  # For its imports.
    tracemalloc.start()
    try:
        path = convert_model(folder, tmp_path / "out.gguf", weight_format="f16", progress=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 64 * inner * 4 / 2
    assert Contents(path).tensors["blk.0.ffn_up.weight"].shape == (inner, 64)
