"""What each kind of name leads to, and what must never be downloaded."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from support.ollama_store import add_to_store
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import ModelNotFoundError, UnsupportedFeatureError
from surefoot.store import catalog, resolve, resolve_model

HI = [{"role": "user", "content": "Hi"}]
CPU = {"device": "cpu", "n_threads": 1}


def test_the_hubs_names_and_addresses(world):
    files = {"m-Q4_K_M.gguf": b"four", "m-Q8_0.gguf": b"eight", "big one/m-F16.gguf": b"half"}
    world.hub.publish("acme/m", files)
    world.hub.publish("acme/m", {"m-Q4_K_M.gguf": b"old"}, branch="v1")
    page = "https://huggingface.co/acme/m"
    for name, content in {
        "hf.co/acme/m": b"four",
        "acme/m:latest": b"four",
        "huggingface.co/acme/m:q8_0": b"eight",
        f"{page}/": b"four",
        f"{page}/tree/main": b"four",
        f"{page}/tree/v1": b"old",
        f"{page}/tree/main/big%20one": b"half",
        f"{page}/blob/main/m-Q8_0.gguf": b"eight",
        f"{page}/resolve/main/big%20one/m-F16.gguf?download=true": b"half",
        f"{page}?show_file_info=m-Q8_0.gguf": b"eight",
    }.items():
        assert resolve_model(name).read_bytes() == content, name
    listed = {entry.name: entry.path for entry in catalog.entries()}
    assert list(listed) == ["acme/m", "acme/m:F16", "acme/m:q8_0", "acme/m@v1"]
    world.hub.requests.clear()
    assert {name: resolve_model(name) for name in listed} == listed
    assert world.hub.requests == world.registry.requests == []


def test_a_mistyped_path_asks_nobody(world, weights):
    world.registry.add("library/mistral:latest", model=weights)
    for folder in ("mistral7", "models"):
        (world.work / folder).mkdir()
    (world.work / "models/llama.gguf").touch()
    (world.work / "gone").symlink_to("nowhere")
    names = ("mistral", "./phi", "phi.gguf", "phi.ggfu", "models/phi", "gone", "a b", Path("phi"))
    for name in (*names, "https://example.com/a/b", "example.com/a/b:c", "hf.co/a"):
        with pytest.raises(ModelNotFoundError, match="Model path does not exist"):
            resolve(name)
    for name, near in {"mistral": "mistral7", "models/lama.gguf": "models.llama.gguf"}.items():
        with pytest.raises(ModelNotFoundError, match=f"Did you mean {near}"):
            resolve(name)
    assert world.hub.requests == world.registry.requests == []
    assert resolve("mistral:latest").origin == "registry"


def test_ollamas_store_comes_before_its_registry_and_a_path_before_both(world, weights):
    add_to_store(world.ollama, "registry.ollama.ai/library/llama3.2/1b", model=weights)
    add_to_store(world.ollama, "hf.co/acme/m/latest", model=weights)
    for name in ("llama3.2:1b", "https://ollama.com/library/Llama3.2:1B", "hf.co/acme/m"):
        assert resolve(name).origin == "ollama"
    assert world.hub.requests == world.registry.requests == []
    for name in ("llama3.2", "lama3.2:1b"):
        with pytest.raises(ModelNotFoundError, match=r"no public model .* mean llama3\.2:1b\?"):
            resolve(name)
    catalog.copy("llama3.2:1b", "mine")
    (world.work / "mine").write_bytes(weights)
    assert resolve("mine").origin == "path"


def test_a_private_repository_is_not_replaced_by_its_namesake_in_the_registry(world, weights):
    world.registry.add("acme/secret:latest", model=weights)
    with pytest.raises(ModelNotFoundError, match=r"name it ollama\.com/acme/secret"):
        resolve("acme/secret")
    assert world.registry.requests == []
    assert resolve("ollama.com/acme/secret").name == "acme/secret:latest"


def test_llama_takes_an_entrys_files_and_defaults(world, weights, tiny_path):
    adapter = TinyAdapter(TinyModel("F32", SMALL)).write(world.work / "adapter.gguf")
    example = [{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}]
    sampling = {"temperature": 1.5, "top_k": 5, "seed": 3}
    world.registry.add(
        "library/pirate:latest",
        model=weights,
        adapter=adapter.read_bytes(),
        draft=weights,
        system="Arr",
        messages=json.dumps(example),
        params=json.dumps(sampling | {"num_predict": 6, "num_gpu": 99}),
    )

    def said(llm, messages, **keywords):
        reply = llm.create_chat_completion(messages, **keywords)
        return reply["choices"][0]["message"], reply["usage"]["total_tokens"]

    with Llama("pirate", **CPU) as named, Llama(tiny_path, lora_path=adapter, **CPU) as plain:
        whole = [{"role": "system", "content": "Arr"}, *example, *HI]
        expected = said(plain, whole, max_tokens=6, **sampling)
        assert said(named, HI) == expected
        assert named.core_model.draft
        with pickle.loads(pickle.dumps(named)) as again:
            assert said(again, HI) == expected
        own, asked = [{"role": "system", "content": "No"}], {"temperature": 0, "max_tokens": 3}
        assert said(named, own + HI, **asked) == said(plain, own + example + HI, **asked)
        assert named("Hi")["choices"] == plain("Hi", max_tokens=6, **sampling)["choices"]
    with Llama("pirate", max_tokens=2, **CPU) as named:
        assert named("Hi")["usage"]["completion_tokens"] == 2


def test_several_adapters_are_stacked(world, weights, tiny_path):
    adapter = TinyAdapter(TinyModel("F32", SMALL)).write(world.work / "adapter.gguf")
    world.registry.add("library/twice:latest", model=weights, adapter=[adapter.read_bytes()] * 2)

    def logits(llm):
        with llm:
            llm.eval([1, 2, 3])
            return llm.scores[-1].copy()

    expected = logits(Llama(tiny_path, lora_path=adapter, lora_scale=2, **CPU))
    stacked = Llama("twice", **CPU)
    for llm in (pickle.loads(pickle.dumps(stacked)), stacked):
        np.testing.assert_allclose(logits(llm), expected, atol=1e-4)


def test_one_that_cannot_chat_says_so_until_it_is_given_a_format(world, tmp_path):
    plain = TinyModel("F32", SMALL, metadata={"tokenizer.chat_template": None})
    layers = {"model": plain.write(tmp_path / "m").read_bytes(), "config": '{"renderer": "novel"}'}
    world.registry.add("library/novel:latest", **layers)
    with Llama("novel", max_tokens=1, **CPU) as llm:
        with pytest.raises(UnsupportedFeatureError, match="only in Ollama's own code"):
            llm.create_chat_completion(HI)
        llm.chat_format = "chatml"
        assert llm.create_chat_completion(HI)["choices"]
