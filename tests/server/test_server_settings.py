"""Flags, variables and config files, and llama-cpp-python's ways to start its server."""

import json
import math
import socket
import sys

import pytest
from fastapi.testclient import TestClient
from server_process import HI, failure_of, serving

from support.peer import in_peer
from support.replies import text_of
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, ModelNotFoundError
from surefoot.server.app import create_app
from surefoot.server.configuration import configure
from surefoot.server.durations import seconds
from surefoot.server.protocols.openai import bodies
from surefoot.server.settings import ModelSettings, ServerSettings, Settings

GREEDY = {"messages": HI, "temperature": 0, "max_tokens": 6}


def test_the_flags_of_llama_cpp_server(chat_path, tmp_path):
    program = """
import runpy, surefoot
surefoot.install_as_llama_cpp()
from llama_cpp.server.app import create_app
from llama_cpp.server.settings import ModelSettings
assert create_app is surefoot.server.app.create_app
assert ModelSettings is surefoot.server.settings.ModelSettings
runpy.run_module("llama_cpp.server", run_name="__main__")"""
    flags = f"""--model {chat_path} --model_alias gpt-3.5-turbo --host 127.0.0.1 --n_gpu_layers 0
        --n_ctx 256 --chat_format vicuna --embedding true --logits_all False --use_mlock no --seed 4
        --n_batch 8 --interrupt_requests false --cache true --cache_type disk --root_path /llm
        --draft_model prompt-lookup-decoding --n-threads -1 --flash_attn --numa 1
        --type_k 1 --kv_overrides llama.rope.freq_base=float:50"""
    same = {"kv_overrides": {"llama.rope.freq_base": 50.0}}
    command, cache = [sys.executable, "-c", program], str(tmp_path)
    with (
        serving(*flags.split(), command=command, SUREFOOT_CACHE=cache) as server,
        Llama(chat_path, device="cpu", chat_format="vicuna", seed=4, **same) as llm,
    ):
        assert [model.id for model in server.openai.models.list()] == ["gpt-3.5-turbo"]
        assert server.ollama.ps().models[0].context_length == 256
        for prefix in ("", "/llm"):
            options = GREEDY | {"temperature": 0.8}
            reply = server.answer(f"{prefix}/v1/chat/completions", **options)
            assert text_of(reply) == text_of(llm.create_chat_completion(**options))
        assert any((tmp_path / "v1" / "prompts").iterdir())


def test_variables_alone(chat_path):
    command = [sys.executable, "-m", "surefoot.server"]
    variables = {"MODEL": str(chat_path), "n_ctx": "256", "OLLAMA_HOST": "127.0.0.1:0"}
    with serving(command=command, port=(), **variables) as server:
        assert [model.id for model in server.openai.models.list()] == [str(chat_path)]
        assert server.ollama.ps().models[0].context_length == 256
        for name in (str(chat_path), "chat.gguf", "chat"):
            assert server.answer("/v1/chat/completions", model=name, **GREEDY)


def test_create_app(chat_path, tmp_path, library):
    template = "{{ greeting }}{{ messages[0].content }}"
    (config := tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": template})
    )
    own = {"chat_format": "hf-tokenizer-config", "hf_tokenizer_config_path": str(config)}
    model = ModelSettings(model=str(chat_path), chat_template_kwargs={"greeting": "Oh "}, **own)
    with TestClient(create_app(None, ServerSettings(), [model])) as client:
        reply = client.post("/v1/chat/completions", json=GREEDY).json()
    assert text_of(reply) == text_of(library("Oh Hi", temperature=0, max_tokens=6))
    client = TestClient(create_app(Settings(model=str(chat_path), api_key="key")))
    assert client.get("/v1/models").status_code == 401


def test_a_small_model_as_the_draft(chat_path, library, tmp_path):
    """The model is its own draft, which is tried until it is seen to take too long."""
    options = {"prompt": "Once", "temperature": 0, "max_tokens": 30}
    with serving(chat_path, "--draft_model", chat_path, "--no-speculate") as server:
        with server.hooks.set("batches") as log:
            reply = server.answer("/v1/completions", **options)
            rows = [len(line.split()) for line in log.read_text().splitlines()]
        assert text_of(reply) == text_of(library(**options))
        assert sum(rows) > reply["usage"]["total_tokens"] + reply["usage"]["prompt_tokens"], (
            "Both models run the prompt"
        )
    with pytest.raises(ModelNotFoundError, match=r"small\.gguf"):
        create_app(Settings(model=str(chat_path), draft_model=str(tmp_path / "small.gguf")))


def test_which_source_wins(tmp_path, monkeypatch):
    (file := tmp_path / "config.yaml").write_text(
        "host: file\nport: 1\napi_key: file\nmodels:\n- {model: a, n_ctx: 1}\n- {model: b}"
    )
    assert (configure({}).server.host, configure({}).models) == ("localhost", [])
    for name, value in {"CONFIG_FILE": file, "API_KEY": "env", "N_CTX": 2, "MODEL": "c"}.items():
        monkeypatch.setenv(name, str(value))
    for name in ("HOST", "OLLAMA_HOST", "DEVICE", "CHAT_FORMAT"):
        monkeypatch.setenv(name, name.lower())
    monkeypatch.setenv("SUREFOOT_KEEP_ALIVE", "1m")

    found = configure({})
    assert (found.server.host, found.server.port, found.server.api_key) == ("host", 1, "file")
    assert [(m.model, m.n_ctx, m.device) for m in found.models] == [
        ("a", 1, "auto"),
        ("b", 2, "auto"),
    ]
    shared = found.found_models
    assert (shared.n_ctx, shared.keep_alive, shared.chat_format) == (2, 60, None)
    found = configure({"host": "flag", "n_ctx": "3"})
    assert (found.server.host, [m.n_ctx for m in found.models]) == ("flag", [3, 3])


@pytest.mark.parametrize(
    ("value", "host", "port"),
    [
        ("0.0.0.0", "0.0.0.0", 11434),
        (":5", "localhost", 5),
        ("http://box:5/", "box", 5),
        ("http://box", "box", 80),
        ("::", "::", 11434),
        ("[::1]:5", "::1", 5),
    ],
)
def test_ollama_host(monkeypatch, value, host, port):
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert (configure({}).server.host, configure({}).server.port) == (host, port)
    assert (configure({"port": 6}).server.host, configure({"port": 6}).server.port) == (host, 6)


def test_spellings(monkeypatch):
    given = [90, "90", "1m30s", "1.5m", "90000ms", -1, "-1m", "9" * 400, math.nan]
    assert list(map(seconds, given)) == [90] * 5 + [math.inf] * 4
    monkeypatch.setenv("TENSOR_SPLIT", "[1, 3]")
    overrides = ["a=int:1", "b=bool:yes", "c=float:0.5", "d=str:x=y:z"]
    settings = ModelSettings(model="m", kv_overrides=overrides, chat_template_kwargs='{"a": 1}')
    assert settings.kv_overrides == {"a": 1, "b": True, "c": 0.5, "d": "x=y:z"}
    assert (settings.tensor_split, settings.chat_template_kwargs) == ([1, 3], {"a": 1})


@pytest.mark.parametrize(
    ("flags", "contents", "words"),
    [
        ({"port": "many"}, "{}", "The setting port is wrong"),
        ({}, '{"prot": 1}', "no setting named prot"),
        ({}, '{"models": 1}', "a list"),
        ({}, "{", "Cannot read the config file"),
        ({"model": "m", "clip_model_path": "c", "mmproj": "d"}, "{}", "mean the same"),
        ({"model": "m", "kv_overrides": ["a=1"]}, "{}", "key=bool"),
        ({"model": "m", "kv_overrides": ["a=bool:maybe"]}, "{}", "true or false"),
        ({"model": "m", "kv_overrides": ["a=int:1", "a=int:2"]}, "{}", "both 1 and 2"),
        ({"model": "m", "hf_tokenizer_config_path": "c"}, "{}", "needs the chat format"),
        ({"lora_path": "a.gguf"}, "{}", "none is named"),
        ({"rope_freq_base": "5"}, "{}", "none is named"),
        ({"trusted_proxies": ["proxy.example"]}, "{}", "IPv4 or IPv6 network"),
        ({"log_level": "loud"}, "{}", "log_level is wrong"),
        ({"model_alias": "a"}, '{"models": [{"model": "a"}, {"model": "b"}]}', "there are 2"),
    ],
)
def test_bad_settings(tmp_path, flags, contents, words):
    (file := tmp_path / "config.json").write_text(contents)
    with pytest.raises(InvalidArgumentError, match=words):
        configure(flags | {"config_file": str(file)})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["config.json", "CONFIG.YAML"])
def test_config_files_as_windows_saves_them(tmp_path, name, encoding):
    path = "C:\\mod\u00e8les\\new.gguf"
    text = f"models:\r\n- model: {path}\r\n"
    if name.endswith(".json"):
        text = json.dumps({"models": [{"model": path}]}, ensure_ascii=False)
    (file := tmp_path / name).write_bytes(text.encode(encoding))
    assert [each.model for each in configure({"config_file": str(file)}).models] == [path]


@pytest.mark.parametrize("name", ["config.json", "config.yaml"])
@pytest.mark.parametrize(
    ("contents", "cure"),
    [
        (b'{"models": [{"model": "\xe9"}]}', "not UTF-8 .*0xe9.*: save it"),
        (rb'{"models": [{"model": "C:\models"}]}', "for each backslash"),
        (b'{"model": "a.gguf"}', "in an item of `models`"),
        (b'{"models": [{"model": "a.gguf", "port": 1}]}', "outside `models`"),
        (b'{"models": [{"model": "a.gguf", "nctx": 1}]}', "did you mean n_ctx"),
        (b'{"models": [{"model_alias": "a"}]}', "needs the key model"),
    ],
)
def test_a_bad_config_file_is_told_its_cure(tmp_path, name, contents, cure):
    (file := tmp_path / name).write_bytes(contents)
    with pytest.raises(InvalidArgumentError, match=cure):
        configure({"config_file": str(file)})


def test_a_server_that_cannot_start_says_why(chat_path, tmp_path):
    (damaged := tmp_path / "damaged.gguf").write_bytes(chat_path.read_bytes()[:20000])
    assert "damaged.gguf" in failure_of(damaged)
    assert "Model path does not exist" in failure_of(tmp_path / "missing.gguf")
    assert "GPU" in failure_of(chat_path, "--device", "cuda")
    assert "environment variable N_CTX" in failure_of(chat_path, N_CTX="big")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in failure_of(chat_path, "--port", taken.getsockname()[1])


def names(_):
    from llama_cpp.server import settings, types

    kinds = [settings.Settings, types.CreateCompletionRequest]
    kinds += [types.CreateChatCompletionRequest, types.CreateEmbeddingRequest]
    return [set(kind.model_fields) - {"user"} for kind in kinds]


@pytest.mark.full
def test_every_setting_and_field_of_the_peer_is_known():
    peer = in_peer(names)
    ours = [Settings, bodies.CompletionBody, bodies.ChatBody, bodies.EmbeddingBody]
    assert [theirs - set(kind.model_fields) for theirs, kind in zip(peer, ours, strict=True)] == [
        set()
    ] * 4
    assert {key for key, name in Settings.variables().items() if name == key.upper()} == peer[0]
