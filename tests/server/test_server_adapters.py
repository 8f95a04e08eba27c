"""Requests choose among the adapters that the server was started with."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from server_process import BIAS, HI, eventually, serving

from support.replies import text_of
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama

REQUEST = {"prompt": "Once", "max_tokens": 30, "temperature": 0, "logit_bias": BIAS}
REQUEST |= {"repeat_penalty": 1.0}
# What a request sends, and the choice that it means.
CASES = [
    ({}, "usual"),
    ({"lora": []}, "usual"),
    ({"lora": [{"id": 0, "scale": 0}]}, []),
    ({"model": "sql"}, "sql"),
    ({"lora": [{"id": 1, "scale": 0.5}, {"id": 0, "scale": -1}]}, {"sql": 0.5, "usual": -1}),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("adapters"), TinyModel("F32", SMALL)
    names = enumerate(["usual", "sql"])
    return {name: TinyAdapter(base, seed=at).write(folder / f"{name}.gguf") for at, name in names}


@pytest.fixture(scope="module")
def server(own_surroundings, chat_path, files):
    flags = "--lora", files["usual"], "--lora-modules", f"sql={files['sql']}"
    with serving(chat_path, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def library(chat_path, files):
    return Llama(chat_path, device="cpu", lora_adapters=files)


def answer(server, **fields):
    return text_of(server.answer("/v1/completions", **REQUEST | fields))


def test_each_request_gets_its_choice_even_from_a_new_worker(server, library):
    expected = [text_of(library(**REQUEST, lora=choice)) for _, choice in CASES]
    assert len(set(expected)) == 4
    assert [answer(server, **fields) for fields, _ in CASES] == expected
    with ThreadPoolExecutor(len(CASES)) as clients:
        with server.hooks.set("die", 25):
            with server.holding():
                answers = [clients.submit(answer, server, **fields) for fields, _ in CASES]
                eventually(lambda: server.health()["tasks"] == len(CASES))
            eventually(lambda: server.health()["failures"])
        assert [each.result() for each in answers] == expected


def test_llama_servers_own_route(server, library):
    lora, fields = [{"id": 1, "scale": 0.5}], REQUEST | {"max_tokens": None, "n_predict": 30}
    expected = text_of(library(**REQUEST, lora=lora))
    assert server.answer("/completion", **fields, lora=lora)["content"] == expected


def test_embeddings(server):
    def both(**fields):
        own = server.answer("/embedding", content="a cat", **fields)[0]["embedding"][0]
        openai = server.answer("/v1/embeddings", input="a cat", **fields)["data"][0]["embedding"]
        assert own == pytest.approx(openai, abs=1e-6)
        return own

    assert both(lora=[{"id": 1, "scale": 1}]) == both(model="sql") != both()


def test_the_scales_of_requests_that_choose_none(server, library):
    def listed():
        return [tuple(each.values()) for each in server.http.get("/lora-adapters").json()]

    assert listed() == [(0, "usual", "usual.gguf", 1), (1, "sql", "sql.gguf", 0)]
    for scales in ([{"id": 1, "scale": 0.5}], [], [{"id": 0, "scale": 1}]):
        assert server.http.post("/lora-adapters", json=scales).json() == {"success": True}
        assert [{"id": id, "scale": scale} for id, *_, scale in listed() if scale] == scales
        assert answer(server) == text_of(library(**REQUEST, lora=scales))
        assert answer(server, model="sql") == text_of(library(**REQUEST, lora="sql"))


def test_an_adapter_is_a_model_to_every_client(server, library):
    base, *_, adapter = server.openai.models.list()
    assert (adapter.id, adapter.parent) == ("sql", base.id)
    shape = {"type": "string", "pattern": "^[a-z]{20}$"}
    form = {"type": "json_object", "schema": shape}
    options = {"temperature": 0, "repeat_penalty": 1.0}
    ours, usual = (
        text_of(library.create_chat_completion(HI, response_format=form, lora=name, **options))
        for name in ("sql", "usual")
    )
    assert server.ollama.chat("sql", HI, format=shape, options=options).message.content == ours
    assert ours != usual


def test_no_request_names_a_file(server, files):
    file = str(files["sql"])
    for lora in ([{"path": file}], [{"id": file}], [{"id": 2}], [{"id": 0, "scale": 1e9}], file):
        assert server.post("/v1/completions", **REQUEST, lora=lora).status_code == 400
        assert server.http.post("/lora-adapters", json=lora).status_code == 400
    assert server.post("/v1/completions", **REQUEST, lora_path=file).status_code == 400
    assert server.post("/v1/completions", **REQUEST, model=file).status_code == 404


@pytest.mark.full
def test_a_peft_folder_is_served_and_uploaded(own_surroundings, chat_path, tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "peft").mkdir()
    key, random = "base_model.model.model.layers.0.self_attn.o_proj", np.random.default_rng(0)
    shapes = {f"{key}.lora_A.weight": (4, SMALL.width), f"{key}.lora_B.weight": (SMALL.width, 4)}
    tensors = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    with Llama(chat_path, device="cpu", lora_path=folder) as llm:
        plain, adapted = (text_of(llm(**REQUEST, lora=choice)) for choice in ([], "peft"))
    with serving(chat_path, "--alias", "base", "--lora-modules", f"tuned={folder}") as server:
        blobs = {path.name: server.ollama.create_blob(path) for path in folder.iterdir()}
        files = {"base.gguf": server.ollama.create_blob(chat_path)}
        server.ollama.create("made", files=files, adapters=blobs)
        assert answer(server, model="tuned") == answer(server, model="made") == adapted
        assert answer(server, model="base") == plain != adapted
