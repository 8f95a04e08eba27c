"""A PEFT folder or repository is an adapter for a GGUF model, wherever a GGUF adapter is one."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support.commands import run_command
from support.hf_families import FAMILIES
from support.hf_models import edit_json, make_llama_folder
from support.hub_server import folder_contents, stand_in_hub
from support.peft_adapters import relative_errors, saved_adapter
from surefoot import Llama
from surefoot.errors import (
    InvalidArgumentError,
    ModelFileError,
    ModelNotFoundError,
    UnsupportedModelError,
)
from surefoot.store import convert_model
from surefoot.store.cache import cache_root

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = list(range(5, 45))
LINEAR = {"target_modules": "all-linear"}
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with stand_in_hub(tmp_path) as hub:
        yield hub


class Base:
    def __init__(self, place, **config):
        self.folder = make_llama_folder(place / "base", **config)
        self.path = place / "base.gguf"
        convert_model(self.folder, self.path, weight_format="f32", progress=False)

    @torch.no_grad()
    def adapt(self, folder, **settings):
        """Saves an adapter, and gives peft's logits."""
        model = transformers.AutoModelForCausalLM.from_pretrained(self.folder)
        return saved_adapter(model, folder, **settings)(torch.tensor([TOKENS])).logits[0].numpy()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return Base(tmp_path_factory.mktemp("untied"))


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return Base(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)


@pytest.fixture
def lora(tmp_path):
    return tmp_path / "my.lora"


def loaded(path, **options):
    return Llama(path, device="cpu", logits_all=True, n_ctx=256, **options)


def is_right(llm, expected):
    llm.reset()
    llm.eval(TOKENS)
    return relative_errors(llm.scores[: len(TOKENS)], expected).max() < 0.005


def conversions():
    return list((cache_root() / "converted").glob("*.gguf"))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("base", LINEAR | {"use_rslora": True}),
        ("base", LINEAR | {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {r"1\.mlp\..*": 20}}),
        ("base", LINEAR | {"lora_alpha": 0, "alpha_pattern": {"v_proj": 20}}),
        ("base", {"target_modules": ["embed_tokens", "lm_head"], "use_rslora": True}),
        ("tied", {"target_modules": ["lm_head"]}),
        ("tied", {"target_modules": ["embed_tokens"]}),
        ("tied", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
)
def test_each_kind_of_lora(request, lora, model, settings):
    base = request.getfixturevalue(model)
    expected = base.adapt(lora, **settings)
    with loaded(base.path, lora_path=lora) as llm:
        assert is_right(llm, expected)
        llm.set_lora(None)
        assert not is_right(llm, expected)


def test_loading_swapping_and_pickling(base, lora, tmp_path, monkeypatch):
    first, second = base.adapt(lora), base.adapt(tmp_path / "other", **LINEAR)
    monkeypatch.chdir(tmp_path)
    with loaded(base.path, lora_path="my.lora/") as llm:
        llm.load_lora(f"other/{WEIGHTS}")
        assert [each.name for each in llm.lora_adapters] == ["my.lora", "other"]
        assert is_right(llm, first)
        llm.set_lora("other")
        assert is_right(llm, second)
        pickled = pickle.dumps(llm)
    monkeypatch.chdir(base.folder)
    with pickle.loads(pickled) as llm:
        assert is_right(llm, second)
        llm.set_lora("my.lora")
        assert is_right(llm, first)


def test_a_folder_is_converted_once_for_each_version(base, lora, tmp_path):
    base.adapt(lora)
    loaded(base.path, lora_path=lora).close()
    [converted] = conversions()
    written = converted.stat().st_mtime_ns
    quantized = convert_model(base.folder, tmp_path / "q8_0.gguf", progress=False)
    loaded(quantized, lora_path=lora).close()
    assert (conversions(), converted.stat().st_mtime_ns) == ([converted], written)
    expected = base.adapt(lora, **LINEAR)
    with loaded(base.path, lora_path=lora) as llm:
        assert is_right(llm, expected)
    assert len(conversions()) == 1
    assert run_command("rm", lora).status == 0
    assert not conversions()


def test_a_repository(base, lora, hub):
    expected = base.adapt(lora, **LINEAR)
    files = folder_contents(lora)
    hub.publish("acme/tune-1.5", files)
    hub.publish("acme/runs", {f"step-2/{name}": data for name, data in files.items()})
    for hub.reachable in (True, False):
        for name in ("https://huggingface.co/acme/runs/tree/main/step-2", "acme/tune-1.5"):
            with loaded(base.path, lora_path=name) as llm:
                assert is_right(llm, expected)
    with loaded(base.path, lora_path="acme/tune-1.5") as llm:
        assert [(each.name, each.path) for each in llm.lora_adapters] == [
            ("tune-1.5", "acme/tune-1.5")
        ]
    hub.reachable = True
    with pytest.raises(ModelNotFoundError, match=r"adapter does not exist: .* acme/none"):
        loaded(base.path, lora_path="acme/none")
    with pytest.raises(ModelNotFoundError, match=r"holds no PEFT adapter; it has: .*step-2"):
        loaded(base.path, lora_path="acme/runs")
    assert len(conversions()) == 2
    listed = json.loads(run_command("list", "--json").output)
    assert {(each["name"], each["origin"]) for each in listed} == {
        ("acme/runs", "adapter"),
        ("acme/tune-1.5", "adapter"),
    }
    assert run_command("rm", "acme/tune-1.5").status == 0
    assert len(conversions()) == 1


def test_a_modelfile(base, lora, tmp_path):
    expected = base.adapt(lora, **LINEAR)
    (modelfile := tmp_path / "Modelfile").write_text(f"FROM {base.path}\nADAPTER ./my.lora")
    assert run_command("create", "tuned", "-f", modelfile).status == 0
    modelfile.write_text("FROM tuned\nADAPTER ./my.lora")  # Which it has already.
    assert run_command("create", "again", "-f", modelfile).status == 0
    shutil.rmtree(lora)
    for name in ("tuned", "again"):
        with loaded(name) as llm:
            assert is_right(llm, expected)


def test_convert_writes_the_adapter_alone(base, lora, tmp_path):
    expected, output = base.adapt(lora, **LINEAR), tmp_path / "adapter.gguf"
    assert "convert it with --base" in run_command("convert", lora).error
    words = ["convert", lora, "--base", base.path]
    assert "--format does not apply" in run_command(*words, "--format", "q4_0").error
    assert "is the base model" in run_command(*words, "-o", base.path).error
    assert run_command(*words, "-o", output).output == f"{output}\n"
    assert not conversions()
    with loaded(base.path, lora_path=output) as llm:
        assert is_right(llm, expected)
    assert run_command(*words).output == f"{conversions()[0]}\n"


def test_an_adapter_that_was_merged_is_not_applied_again(base, lora, tmp_path):
    expected = base.adapt(lora, **LINEAR)
    both = shutil.copytree(
        lora, shutil.copytree(base.folder, tmp_path / "both"), dirs_exist_ok=True
    )
    for adapter in (both, lora):
        with pytest.raises(InvalidArgumentError, match="would apply twice"):
            loaded(both, lora_path=adapter)
    with loaded(base.path, lora_path=both) as llm:
        assert is_right(llm, expected)
    base.adapt(lora)
    loaded(both, lora_path=lora).close()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "is a DoRA"),
        ({"modules_to_save": ["lm_head"]}, r"whole of lm_head.weight \(modules_to_save\)"),
        ({"lora_bias": True}, r"lora_B.bias \(a bias\)"),
    ],
)
@pytest.mark.filterwarnings("ignore:`lora_bias")
def test_what_can_only_be_merged(base, lora, settings, cause):
    base.adapt(lora, **settings)
    with pytest.raises(UnsupportedModelError, match=f"{cause}.* name that as the model"):
        loaded(base.path, lora_path=lora)


def test_a_refusal_comes_before_any_weights(base, lora, hub):
    base.adapt(lora)
    edit_json(lora / "adapter_config.json", init_lora_weights="pissa")
    hub.publish("acme/tune", folder_contents(lora))
    with pytest.raises(UnsupportedModelError, match="init_lora_weights = 'pissa'"):
        loaded("acme/model", lora_path="acme/tune")
    assert hub.downloads == ["adapter_config.json"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"hidden_size": 96}, "blk.0.attn_q.weight is 96 x 96, and the model has 64 x 64"),
        ({"num_hidden_layers": 3}, "blk.2.attn_q.weight is 64 x 64, and the model has no such"),
    ],
)
def test_another_base(base, lora, tmp_path, config, cause):
    (other := Base(tmp_path, **config)).adapt(lora)
    with pytest.raises(ModelFileError, match=f"{cause}.* trained on, {other.folder}"):
        loaded(base.path, lora_path=lora)


def test_a_resized_vocabulary(base, lora, tmp_path):
    Base(tmp_path, vocab_size=544).adapt(lora, target_modules=["q_proj"])
    tensors = load_file(lora / WEIGHTS)
    name = "base_model.model.model.embed_tokens.weight"
    save_file(tensors | {name: torch.zeros(544, 64)}, lora / WEIGHTS)
    with pytest.raises(UnsupportedModelError, match=r"whole of model\.embed_tokens"):
        loaded(base.path, lora_path=lora)


def test_a_towers_lora_must_be_untrained(lora, tmp_path):
    family = FAMILIES["gemma3-linear"]
    model = getattr(transformers, family.model_class).from_pretrained(family.folder())
    saved_adapter(model, lora, target_modules=["q_proj"])
    with pytest.raises(UnsupportedModelError, match=r"vision_tower.* outside the language model"):
        loaded(path := family.gguf(tmp_path), lora_path=lora)
    tensors = load_file(lora / WEIGHTS)
    idle = {name: 0 * each for name, each in tensors.items() if "vision" in name and "_B" in name}
    save_file(tensors | idle, lora / WEIGHTS)
    loaded(path, lora_path=lora).close()


def test_a_weight_that_is_not_a_number(base, lora):
    base.adapt(lora)
    save_file({k: np.nan * v for k, v in load_file(lora / WEIGHTS).items()}, lora / WEIGHTS)
    with pytest.raises(ModelFileError, match="lora_A"):
        loaded(base.path, lora_path=lora)
