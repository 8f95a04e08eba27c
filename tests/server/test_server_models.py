"""Several models: Ollama's store, and pulling."""

import json

import ollama
import pytest
from server_process import HI, serving

from support.hub_server import folder_contents, stand_in_hub
from support.ollama_store import add_to_store
from support.replies import text_of
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import DownloadError
from surefoot.store import fetch_model

GREEDY = {"temperature": 0, "num_predict": 8, "repeat_penalty": 1}


@pytest.fixture(scope="module")
def store(tmp_path_factory, chat_path):
    def weights(**metadata):
        return (
            TinyModel("F32", SMALL, metadata=metadata).write(chat_path.with_name("a")).read_bytes()
        )

    root, home = tmp_path_factory.mktemp("ollama"), "registry.ollama.ai/library"
    chat, plain = chat_path.read_bytes(), weights(**{"tokenizer.chat_template": None})
    add_to_store(
        root, f"{home}/llama3/8b", model=chat, template="user{{ .Prompt }}assistant", license="Mine"
    )
    add_to_store(root, "hf.co/owner/name/Q8_0", model=chat)
    add_to_store(
        root,
        "registry.ollama.ai/me/pirate/latest",
        model=chat,
        system="Arr",
        params=json.dumps(GREEDY),
    )
    add_to_store(root, f"{home}/old/latest", model=plain, template="<|im_start|>{{ .Prompt }}")
    add_to_store(root, f"{home}/odd/latest", model=plain, template="Q: {{ .Prompt }} A:")
    add_to_store(root, f"{home}/broken/latest", model=plain, template="Q: {{ if .Prompt }}")
    for name in ("qwen3.5", "novel"):
        config = json.dumps({"renderer": name})
        add_to_store(
            root, f"{home}/{name}/1b", model=plain, template="{{ .Prompt }}", config=config
        )
    add_to_store(root, f"{home}/future/latest", model=weights(**{"general.architecture": "novel"}))
    adapter = TinyAdapter(TinyModel("F32", SMALL)).write(root / "adapter.gguf").read_bytes()
    add_to_store(root, f"{home}/tuned/latest", model=chat, adapter=adapter)
    add_to_store(root, f"{home}/remote/cloud")
    add_to_store(root, f"{home}/torn/latest").write_text("{")
    escaping = add_to_store(root, f"{home}/escaping/latest", model=chat)
    escaping.write_text(escaping.read_text().replace("sha256:", "../blobs/sha256-"))
    return root


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with stand_in_hub(tmp_path_factory.mktemp("hub")) as running:
        yield running


@pytest.fixture(scope="module")
def server(own_surroundings, store, hub):
    before = folder_contents(store)
    with serving(OLLAMA_MODELS=str(store)) as running:
        yield running
    assert folder_contents(store) == before


def test_models_in_ollamas_store_are_found_by_name(server, library):
    assert {model.model for model in server.ollama.list().models} == {
        *("llama3:8b", "hf.co/owner/name:Q8_0", "me/pirate:latest"),
        *("old:latest", "odd:latest", "future:latest", "tuned:latest"),
        *("qwen3.5:1b", "novel:1b", "broken:latest"),
    }
    assert server.workers() == []
    expected = text_of(library.create_chat_completion(HI, temperature=0, max_tokens=8))
    for name in ("llama3:8b", "registry.ollama.ai/library/llama3:8b"):
        assert server.ollama.chat(name, HI, options=GREEDY).message.content == expected
    options = {"model": "llama3:8b", "messages": HI, "temperature": 0, "max_tokens": 8}
    assert server.openai.chat.completions.create(**options).choices[0].message.content == expected
    assert server.post("/api/chat", model="llama3", messages=HI).status_code == 404
    assert "must name a model" in server.post("/api/chat", messages=HI).json()["error"]


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("old", "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"),
        ("qwen3.5:1b", "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n"),
        ("odd", "Q: Hi A:"),
    ],
)
def test_a_file_without_a_template_chats_as_its_modelfile_shows(server, library, name, prompt):
    reply = server.ollama.generate(name, "Hi", options=GREEDY)
    tokens = reply.context[: reply.prompt_eval_count]
    assert library.detokenize(tokens, special=True).decode() == prompt
    assert server.ollama.chat(name, HI, options=GREEDY).prompt_eval_count == len(tokens)
    usage = server.openai.chat.completions.create(model=name, messages=HI, max_tokens=1).usage
    assert usage.prompt_tokens == len(tokens)


def test_an_adapter_in_the_store_applies(server, store, chat_path):
    with Llama(chat_path, device="cpu", lora_path=store / "adapter.gguf") as llm:
        expected = text_of(llm.create_chat_completion(HI, temperature=0, max_tokens=8))
    plain = server.ollama.chat("llama3:8b", HI, options=GREEDY).message.content
    assert server.ollama.chat("tuned", HI, options=GREEDY).message.content == expected != plain


def test_a_modelfile_gives_the_defaults(server, library):
    messages = [{"role": "system", "content": "Arr"}, *HI]
    expected = library.create_chat_completion(messages, temperature=0, max_tokens=8)
    assert server.ollama.chat("me/pirate", HI).message.content == text_of(expected)
    assert server.ollama.chat("me/pirate", HI, options={"num_predict": 1}).eval_count == 1
    assert server.ollama.show("me/pirate").parameters.split()[:2] == ["temperature", "0"]


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("future", 400, "novel"),
        ("remote:cloud", 400, "no GGUF weights"),
        ("broken", 400, "Go template cannot be run"),
        ("novel:1b", 400, "only in Ollama's own code"),
        ("torn", 500, "pull it again"),
        ("escaping", 500, "is no digest"),
    ],
)
def test_one_that_cannot_run_is_refused_with_the_reason(server, name, status, words):
    with pytest.raises(ollama.ResponseError, match=words) as caught:
        server.ollama.chat(name, HI)
    assert caught.value.status_code == status
    assert server.http.get("/health").json()["status"] == "ok"


def test_pull(server, hub, chat_path):
    data, name = chat_path.read_bytes(), "hf.co/maker/tiny-GGUF:Q8_0"
    hub.publish("maker/tiny-GGUF", {"tiny-Q8_0.gguf": data, "tiny-Q4_K_M.gguf": b"other"})
    assert server.post("/api/chat", model=name, messages=HI).status_code == 404
    assert not any("tiny-GGUF" in path for path in hub.requests)

    first, *downloading, last = server.ollama.pull(name, stream=True)
    assert (first.status, last.status) == ("pulling manifest", "success")
    assert downloading[-1].completed == downloading[-1].total == len(data)
    assert downloading[-1].digest.startswith("sha256:")
    assert server.ollama.chat(name, HI, options=GREEDY).done
    assert server.ollama.pull(name).status == "success"
    assert [file for file in hub.downloads if "tiny" in file] == ["tiny-Q8_0.gguf"]
    with serving() as later:
        assert [model.model for model in later.ollama.list().models] == [name]

    with pytest.raises(ollama.ResponseError, match="no repository maker/missing"):
        list(server.ollama.pull("maker/missing", stream=True))
    with pytest.raises(ollama.ResponseError, match="SUREFOOT_OLLAMA_REGISTRY"):
        server.ollama.pull("mistral:7b")


def test_a_download_ends_when_its_watcher_raises(hub):
    def leave(*_):
        raise DownloadError("Gone")

    hub.publish("maker/left", {"model.gguf": b"weights"})
    with pytest.raises(DownloadError, match="Gone"):
        fetch_model("maker/left", on_download=leave)
    assert fetch_model("maker/left", progress=False).read_bytes() == b"weights"
