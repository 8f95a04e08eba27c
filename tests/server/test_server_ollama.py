"""Ollama's protocol, through the official client, against the library's own answers."""

import json
from datetime import datetime, timedelta, timezone

import jsonschema
import numpy as np
import ollama
import pytest
from server_process import HI, events, eventually, serving

from support.replies import text_of
from surefoot import Llama

OPTIONS = {"seed": 3, "num_predict": 12, "num_gpu": 0, "num_keep": 4}
# What the library needs for the same reply.
SAME = {"seed": 3, "max_tokens": 12, "temperature": 0.8, "top_p": 0.9, "min_p": 0}
SCHEMA = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}


def loaded(server):
    return {model.name: model for model in server.ollama.ps().models}


def test_chat(server, library):
    expected = library.create_chat_completion(HI, **SAME)
    reply = server.ollama.chat("chat:latest", HI, options=OPTIONS)
    assert (reply.message.content, reply.model) == (text_of(expected), "chat:latest")
    assert (reply.done, reply.done_reason) == (True, expected["choices"][0]["finish_reason"])
    assert reply.prompt_eval_count == expected["usage"]["prompt_tokens"]
    assert reply.eval_count == expected["usage"]["completion_tokens"]
    assert reply.total_duration >= reply.eval_duration > 0

    *lines, last = server.ollama.chat("CHAT", HI, options=OPTIONS, stream=True)
    assert "".join(line.message.content for line in lines) == text_of(expected)
    assert len(lines) > 3
    assert not any(line.done for line in lines)
    assert (last.done, last.message.content, last.eval_count) == (True, "", reply.eval_count)


def test_curls_request_is_streamed(server):
    body = json.dumps({"model": "chat", "prompt": "Hi", "options": OPTIONS})
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = server.http.post("/api/generate", content=body, headers=form)
    assert response.headers["content-type"] == "application/x-ndjson"
    assert [json.loads(line)["done"] for line in response.text.splitlines()][-2:] == [False, True]


def test_options(server, chat_path):
    options = {"repeat_last_n": 2, "repeat_penalty": 9, "mirostat": 2, "mirostat_tau": 3}
    same = SAME | {"repeat_penalty": 9, "mirostat_mode": 2, "mirostat_tau": 3, "max_tokens": 40}
    with Llama(chat_path, device="cpu", last_n_tokens_size=2) as llm:
        expected = text_of(llm("Hi", **same))
    options |= {"seed": 3, "num_ctx": 40}
    assert server.ollama.generate("chat", "Hi", raw=True, options=options).response == expected
    with server.hooks.set("script", "one. two"):
        assert server.ollama.generate("chat", "Hi", options={"stop": ["."]}).response == "one"


def test_generate(server, library):
    reply = server.ollama.generate("chat", "Hi", system="Be brief", options=OPTIONS)
    messages = [{"role": "system", "content": "Be brief"}, *HI]
    assert reply.response == text_of(library.create_chat_completion(messages, **SAME))
    for model in ("chat", "base"):
        raw = server.ollama.generate(model, "Hi", raw=model == "chat", options=OPTIONS)
        assert raw.response == text_of(library("Hi", **SAME))


def test_context_carries_a_conversation_on(server, library):
    with server.hooks.set("script", "Yes"):
        first = server.ollama.generate("chat", "Hi")
    second = server.ollama.generate("chat", "And?", context=first.context, options=OPTIONS)
    prompt = second.context[: second.prompt_eval_count]
    assert library.detokenize(prompt, special=True).decode() == (
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nYes<|im_end|>\n"
        "<|im_start|>user\nAnd?<|im_end|>\n<|im_start|>assistant\n"
    )
    assert second.response == text_of(library(prompt, **SAME))


@pytest.mark.parametrize("raw", [False, True])
def test_format_and_logprobs(server, raw):
    reply = server.ollama.generate(
        "chat", "Hi", format=SCHEMA, raw=raw, logprobs=True, top_logprobs=2, options={"seed": 1}
    )
    jsonschema.validate(json.loads(reply.response), SCHEMA)
    assert "".join(each.token for each in reply.logprobs) == reply.response
    assert all(len(each.top_logprobs) >= 2 for each in reply.logprobs)
    started = server.ollama.generate("chat", "Hi", format="json", raw=raw, options=OPTIONS)
    assert started.response.startswith("{")


@pytest.mark.parametrize("stream", [False, True])
def test_think(server, stream):
    def said(script, **options):
        with server.hooks.set("script", script):
            reply = server.ollama.chat("thinker:1b", HI, stream=stream, **options)
            messages = [line.message for line in (reply if stream else [reply])]
        return "".join(m.thinking or "" for m in messages), "".join(m.content for m in messages)

    assert (
        said("Hm.</think>Yes", think=True) == said("Hm.</think>Yes", think="low") == ("Hm.", "Yes")
    )
    assert said("Yes", think=False) == ("", "Yes")


@pytest.mark.parametrize("stream", [False, True])
def test_tools(server, stream):
    def weather(city: str) -> str:
        """Gets the weather."""

    with server.hooks.set("script", '{"name": "weather", "arguments": {"city": "Oslo"}}'):
        reply = server.ollama.chat("chat", HI, tools=[weather], stream=stream)
        lines = list(reply) if stream else [reply]
    [message] = [line.message for line in lines if line.message.tool_calls]
    [call] = message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", {"city": "Oslo"})
    assert "".join(line.message.content for line in lines) == ""
    assert lines[-1].done_reason == "stop"

    messages = [*HI, message, {"role": "tool", "content": "Sunny", "tool_name": "weather"}]
    assert server.ollama.chat("chat", messages, tools=[weather], options=OPTIONS).done


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("limit", [45, 99])
def test_a_call_that_is_cut_off_is_owned_up_to(server, stream, limit):
    def weather(city: str) -> str:
        """Gets the weather."""

    with server.hooks.set("script", '{"name": "weather", "arguments": {"city": "Oslo<|im_end|>'):
        options = {"num_predict": limit}
        reply = server.ollama.chat("chat", HI, tools=[weather], stream=stream, options=options)
        lines = list(reply) if stream else [reply]
    assert not any(line.message.content or line.message.tool_calls for line in lines)
    assert lines[-1].done_reason == "length"


def test_old_turns_make_way_only_when_asked(server, library, chat_path):
    kept = [{"role": "system", "content": "Be brief"}, {"role": "developer", "content": "Be kind"}]
    turns = [{"role": ("user", "assistant")[i % 2], "content": f"{i:3}" * 30} for i in range(41)]
    body = {"model": "chat", "messages": [*kept, *turns], "options": OPTIONS, "stream": False}
    expected = library.create_chat_completion([*kept, *turns[-15:]], **SAME)

    def check(running, shortening, refused):
        reply = running.answer("/api/chat", **body | shortening)
        assert reply["prompt_eval_count"] == expected["usage"]["prompt_tokens"]
        assert reply["message"]["content"] == text_of(expected)
        assert "its first 26 turns are left out" in running.log
        for change in (refused, shortening | {"messages": [HI[0] | {"content": "1" * 3000}]}):
            response = running.post("/api/chat", **body | change)
            assert response.status_code == 400
            assert "context window" in response.json()["error"]

    check(server, {"truncate": True}, {})
    with serving(chat_path, "--model_alias", "chat", "--truncate", "true") as told:
        check(told, {}, {"truncate": False})


def test_embed(server, bert_path):
    with Llama(bert_path, device="cpu", embedding=True) as llm:
        plain, unit = llm.embed("a b"), llm.embed(["a b", "c"], normalize=True)
    np.testing.assert_allclose(
        server.ollama.embed("bert", ["a b", "c"]).embeddings, unit, atol=1e-6
    )
    assert server.ollama.embeddings("bert", "a b").embedding == plain
    assert np.shape(server.ollama.embed("bert", "a b", dimensions=4).embeddings) == (1, 4)
    assert server.ollama.embed("bert", "a " * 600, truncate=True).prompt_eval_count == 512
    with pytest.raises(ollama.ResponseError, match="context window"):
        server.ollama.embed("bert", "a " * 600, truncate=False)
    assert server.ollama.embed("bert", []).embeddings == []


def test_descriptions(server, chat_path, library):
    models = {model.model: model for model in server.ollama.list().models}
    assert list(models) == ["chat:latest", "bert:latest", "thinker:1b", "base:latest"]
    assert len({model.digest for model in models.values()}) == 4
    chat = models["chat:latest"]
    assert chat.size == chat_path.stat().st_size
    assert (chat.details.family, chat.details.quantization_level) == ("llama", "F32")

    shown = server.ollama.show("chat")
    assert shown.modelinfo["llama.context_length"] == 2048
    assert shown.template == library.metadata["tokenizer.chat_template"]
    assert {name: server.ollama.show(name).capabilities for name in models} == {
        "chat:latest": ["completion", "tools"],
        "bert:latest": ["embedding"],
        "thinker:1b": ["completion", "tools", "thinking"],
        "base:latest": ["completion"],
    }
    assert server.http.get("/api/version").json()["version"]
    assert server.http.head("/").status_code == server.http.get("/").status_code == 200


def test_ollamas_command_names_a_model_in_its_older_field(server):
    shown = server.answer("/api/show", model="", name="bert", system="", template="", options=None)
    assert shown["details"]["family"] == "bert"
    pulled = server.answer("/api/pull", model="", name="bert", username="", stream=False)
    assert pulled == {"status": "success"}


def test_keep_alive(server):
    assert server.ollama.generate("base", keep_alive="1h30m").done_reason == "load"
    model, pid = loaded(server)["base:latest"], server.health("base")["pid"]
    left = model.expires_at - datetime.now(timezone.utc)
    assert timedelta(minutes=80) < left <= timedelta(minutes=90)
    assert (model.context_length, model.size_vram, model.size > 0) == (512, 0, True)

    assert server.ollama.chat("base", [], keep_alive=0).done_reason == "unload"
    assert "base:latest" not in loaded(server)
    assert pid not in server.workers()
    for keep_alive in (0, "50ms"):
        assert server.ollama.generate("base", "Hi", options=OPTIONS, keep_alive=keep_alive).done
        eventually(lambda: "base:latest" not in loaded(server))
    assert loaded(server)["chat:latest"].expires_at.year > 2100
    assert server.health("base")["failures"] == 0


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("chat", {"model": "llama9", "messages": HI}, 404, "'llama9' not found"),
        ("show", {"name": "chat:70b"}, 404, "not found"),
        ("generate", {"prompt": "Hi", "template": "{{ .System }}"}, 400, "template"),
        ("generate", {"prompt": "Hi", "keep_alive": "soon"}, 400, "keep_alive"),
        ("generate", {"prompt": "Hi", "format": "yaml"}, 400, "format"),
        ("generate", {"prompt": "Hi", "context": [10**6]}, 400, "1000000"),
        ("generate", {"prompt": "Hi", "suffix": "!"}, 400, "fill in the middle"),
        ("show", {"model": "", "name": ""}, 400, "model"),
        ("push", {"model": "new"}, 501, "not supported"),
    ],
)
def test_errors_have_ollamas_shape(server, path, body, status, words):
    response = server.post(f"/api/{path}", **body)
    assert response.status_code == status
    assert words in response.json()["error"]


PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
TOP = {"logprobs": True, "top_logprobs": 100}
ROUTES = [
    ("/v1/chat/completions", {"messages": HI, **TOP}),
    ("/v1/completions", {"prompt": PROMPT, "logprobs": 100}),
    ("/api/chat", {"messages": HI, **TOP}),
    ("/api/generate", {"prompt": "Hi", **TOP}),
    ("/api/generate", {"prompt": PROMPT, "raw": True, **TOP}),
]


def entries(server, path, body):
    response = server.post(path, **body).raise_for_status()
    if path.startswith("/api/"):
        lines = map(json.loads, response.text.splitlines())
        return [each for line in lines for each in line.get("logprobs", ())]
    replies = events(response) if body["stream"] else [response.json()]
    scored = filter(None, (reply["choices"][0]["logprobs"] for reply in replies))
    return [each for logprobs in scored for each in logprobs["content"]]


@pytest.mark.parametrize(
    ("script", "ending", "kept"),
    [
        ("aé€😀b", {}, "aé€😀b".encode()),
        ("a😀", {"max_tokens": 3}, "a😀".encode()[:3]),
        ("é. b", {"stop": ["."]}, "é".encode()),
    ],
)
def test_logprobs_are_the_same_on_openais_routes(server, script, ending, kept):
    with server.hooks.set("script", script):
        first, *others = (
            entries(server, path, body | ending | {"stream": stream})
            for path, body in ROUTES
            for stream in (False, True)
        )
    assert bytes(byte for each in first for byte in each["bytes"]) == kept
    assert others == [first] * len(others)
