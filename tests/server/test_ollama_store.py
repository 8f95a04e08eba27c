"""What is read from Ollama's store, with no server around it."""

import json
from pathlib import Path

import pytest

from support.ollama_store import add_blob, add_to_store, manifest_of
from support.split_gguf import write_parts
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import UnsupportedModelError
from surefoot.server.catalog.catalog import Catalog
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.ollama.descriptions import shown
from surefoot.server.settings import ModelSettings

HOME = "registry.ollama.ai/library"
LIST = "application/vnd.ollama.manifest.list.v2+json"
CHATML = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(root := tmp_path / "store"))
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))
    root.mkdir()
    return root


@pytest.fixture
def weights(tmp_path):
    def contents(*markers, has_template=False, **metadata):
        model = TinyModel("F32", SMALL, metadata=metadata)
        for at, marker in enumerate(markers, 1):
            model.metadata["tokenizer.ggml.tokens"][-at] = marker
            model.metadata["tokenizer.ggml.token_type"][-at] = 3
            model.metadata["tokenizer.ggml.merges"].pop()
        if not has_template:
            del model.metadata["tokenizer.chat_template"]
        return model.write(tmp_path / "model.gguf").read_bytes()

    return contents


def store():
    return Catalog([], ModelSettings(model="found"))


def find(name):
    return store().find(name)


def add_to_v2(root, name, manifest, *, as_link=True):
    """As a link to a blob; on Windows, Ollama writes a copy."""
    (path := root / "manifests-v2" / name).parent.mkdir(parents=True, exist_ok=True)
    if as_link:
        blob = add_blob(root, json.dumps(manifest))["digest"].replace(":", "-")
        path.symlink_to(f"../../../../blobs/{blob}")
    else:
        path.write_text(json.dumps(manifest))


def test_the_newer_folder_of_manifests_comes_first(root, weights):
    model = weights()
    add_to_store(root, f"{HOME}/both/1b", model=model, system="Old")
    add_to_v2(root, "ollama.com/library/both/1b", manifest_of(root, model=model, system="New"))
    add_to_v2(root, "ollama.com/me/copy/latest", manifest_of(root, model=model), as_link=False)
    add_to_v2(root, "host%3A5000/team/own/v1", manifest_of(root, model=model))
    names = [entry.name for entry in store().entries()]
    assert sorted(names) == ["both:1b", "host:5000/team/own:v1", "me/copy:latest"]
    for name in ("both:1b", "ollama.com/library/both:1b", f"{HOME}/both:1b"):
        assert find(name).modelfile.system == "New"


@pytest.mark.parametrize("is_inline", [False, True])
def test_of_a_list_the_best_variant_that_was_downloaded_is_taken(root, weights, is_inline):
    def variant(runner, **layers):
        manifest = manifest_of(root, system=runner, **layers)
        return (manifest if is_inline else add_blob(root, json.dumps(manifest))) | {
            "runner": runner
        }

    def add(name, *variants):
        add_to_v2(
            root, f"ollama.com/library/{name}/latest", {"mediaType": LIST, "manifests": variants}
        )

    mlx, ggml = variant("mlx", tensor="A"), variant("ggml", model=weights())
    add("all", mlx, ggml, variant("llamacpp", model=weights(has_template=True)))
    add("some", mlx, {"runner": "llamacpp", "digest": "sha256:" + "0" * 64}, ggml)
    add("apple", mlx)
    assert [find(name).modelfile.system for name in ("all", "some")] == ["llamacpp", "ggml"]
    with pytest.raises(UnsupportedModelError, match="no GGUF weights"):
        find("apple")


def test_several_layers_of_one_kind(root, weights):
    parameters = [json.dumps({"top_k": 1, "seed": 1}), json.dumps({"seed": 2})]
    add_to_store(
        root, f"{HOME}/a/latest", model=weights(), params=parameters, prompt="{{ .Prompt }}?"
    )
    modelfile = find("a").modelfile
    assert (modelfile.parameters, modelfile.template) == ({"top_k": 1, "seed": 2}, "{{ .Prompt }}?")
    add_to_store(root, f"{HOME}/b/latest", model=weights(), adapter=["One", "Two"])
    settings = find("b").settings
    paths = [settings.lora_path, *settings.lora_adapters.values()]
    assert [Path(path).read_text() for path in paths] == ["One", "Two"]


def test_a_model_in_parts(root, tmp_path):
    model = TinyModel("F32", SMALL)
    parts = write_parts(model, tmp_path, [4, 4])
    add_to_store(root, f"{HOME}/a/latest", model=[part.read_bytes() for part in parts])
    replies = []
    for path in (find("a").path, model.write(tmp_path / "whole.gguf")):
        with Llama(path, device="cpu", n_threads=1) as llm:
            replies.append(llm("Hi", temperature=0, max_tokens=4)["choices"][0]["text"])
    assert replies[0] == replies[1]


@pytest.mark.parametrize(
    ("renderer", "metadata", "expected"),
    [
        ("gemma4", {}, "gemma-4"),
        ("gemma4", {"gemma4.embedding_length_per_layer_input": 256}, "gemma-4-small"),
        ("gemma4-small", {}, "gemma-4-small"),
        ("qwen3.5", {}, "qwen-3.5"),
        ("qwen3-coder", {}, "qwen-3-coder"),
    ],
)
def test_a_renderer_names_a_format(root, weights, renderer, metadata, expected):
    config = json.dumps({"renderer": renderer})
    add_to_store(root, f"{HOME}/a/latest", model=weights(**metadata), config=config)
    entry = find("a")
    assert (entry.settings.chat_format, entry.is_base()) == (expected, False)
    thinking = ["thinking"] * (renderer != "qwen3-coder")
    assert shown(entry)["capabilities"] == ["completion", "tools", *thinking]


def test_a_go_template_that_restates_the_familys_format_gives_way_to_it(root, weights):
    harmony = weights("<|start|>", "<|channel|>", "<|message|>", "<|end|>")
    template = (
        "<|start|>system<|message|>Current date: {{ currentDate }}<|end|>"
        "{{ range .Tools }}{{ . | toTypeScriptType }}{{ end }}{{ range .Messages }}"
        "<|start|>{{ .Role }}<|message|>{{ .Content }}<|end|>{{ end }}<|start|>assistant"
    )
    add_to_store(root, f"{HOME}/gpt-oss/latest", model=harmony, template=template)
    add_to_store(root, f"{HOME}/qwen/latest", model=weights("<think>"), template=CHATML)
    add_to_store(root, f"{HOME}/own/latest", model=weights(has_template=True), template=CHATML)
    settings = [find(name).settings for name in ("gpt-oss", "qwen", "own")]
    assert [each.chat_format for each in settings] == ["gpt-oss", "qwen-3", None]
    assert [each.kv_overrides for each in settings] == [None] * 3


@pytest.mark.parametrize("has_template", [False, True])
@pytest.mark.parametrize(
    ("before", "after"), [("Talk like a pirate.", ""), ("", "<think></think>"), ("", "user")]
)
def test_one_with_words_of_its_own_is_run(root, weights, has_template, before, after):
    model = weights("<think>", has_template=has_template)
    add_to_store(root, f"{HOME}/a/latest", model=model, template=before + CHATML + after)
    entry = find("a")
    assert entry == find("a")
    assert shown(entry)["template"] == before + CHATML + after
    with Llama(entry.path, vocab_only=True, kv_overrides=entry.settings.kv_overrides) as llm:
        plan = llm.core_model.prompter.plan([{"role": "user", "content": "Hi"}], chat_format=None)
        assert llm.detokenize(plan.prompt, special=True).decode() == (
            f"{before}<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n{after}"
        )


def test_which_models_continue_a_prompt(root, weights, tmp_path):
    add_to_store(root, f"{HOME}/a/text", model=weights(), template="{{ .Prompt }}")
    add_to_store(root, f"{HOME}/a/pirate", model=weights(), system="Arr")
    assert [find(name).is_base() for name in ("a:text", "a:pirate")] == [True, False]
    for finetune, is_base in (("Base", True), ("Instruct", False)):
        (path := tmp_path / finetune).write_bytes(weights(**{"general.finetune": finetune}))
        assert Entry("a", path, ModelSettings(model=str(path))).is_base() == is_base
