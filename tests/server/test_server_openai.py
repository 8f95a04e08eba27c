"""OpenAI's protocol, through the official client, against the library's own answers."""

import asyncio
import json
from dataclasses import replace

import jsonschema
import numpy as np
import openai
import pytest
from server_process import BIAS, HI, events

from support.replies import text_of
from support.tiny_gguf import TURN_END
from surefoot import Llama
from surefoot.server.catalog.context_lengths import expected_context_length
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.streaming import Framing, Streamed
from surefoot.server.settings import ModelSettings

SAMPLED = {"seed": 5, "temperature": 0.9, "max_tokens": 12, "logit_bias": BIAS}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}, "days": {"enum": [1, 2]}},
    "required": ["city", "days"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]


# The client deprecates completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


def chat(server, **options):
    return server.openai.chat.completions.create(**{"model": "chat", "messages": HI} | options)


def complete(server, **options):
    return server.openai.completions.create(**{"model": "chat", "prompt": "Once"} | options)


def test_models(server):
    assert [model.id for model in server.openai.models.list()] == [
        *("chat", "bert", "thinker:1b", "base")
    ]
    assert server.openai.models.retrieve("thinker:1b").object == "model"


def test_a_models_context_is_known_before_it_is_loaded(server, chat_path):
    def lengths(running, name):
        model = running.openai.models.retrieve(name)
        return {model.context_length, model.max_model_len, model.meta["n_ctx"]}

    server.ollama.generate("base", keep_alive=0)
    assert lengths(server, "base") == lengths(server, "bert") == {512}
    assert lengths(server, "chat") == {2048}
    assert "base:latest" not in [each.name for each in server.ollama.ps().models]
    asked = Entry("a", chat_path, ModelSettings(model="a", n_ctx=700))
    assert expected_context_length(asked) == 768
    assert expected_context_length(replace(asked, path=chat_path.with_name("gone"))) is None


def test_cached_tokens(server):
    first = [{"role": "user", "content": "A question that is new"}]
    usage = chat(server, messages=first, n=2, **SAMPLED).usage
    assert usage.prompt_tokens_details.cached_tokens < usage.prompt_tokens - len("that is new")
    later = [*first, {"role": "assistant", "content": "\t"}, *HI]
    details = chat(server, messages=later, **SAMPLED).usage.prompt_tokens_details
    assert details.cached_tokens == usage.prompt_tokens
    reply = server.answer("/api/chat", messages=[*later, *later[1:]], stream=False, num_predict=1)
    assert usage.prompt_tokens < reply["prompt_eval_cached_count"] < reply["prompt_eval_count"]


def test_chat_is_the_librarys(server, library):
    options = SAMPLED | {"logprobs": True, "top_logprobs": 2, "presence_penalty": 0.5}
    expected = library.create_chat_completion(HI, **options)
    reply = server.answer("/v1/chat/completions", messages=HI, **options)
    assert reply["choices"] == expected["choices"]
    assert reply["usage"].items() > expected["usage"].items()
    assert (reply["object"], reply["model"]) == ("chat.completion", "chat")
    assert len(chat(server, **options).choices[0].logprobs.content) == 12


def test_a_stream_ends_with_its_usage(server):
    _, whole = (chat(server, **SAMPLED) for _ in range(2))  # So that as much is cached.
    *chunks, last = chat(server, **SAMPLED, stream=True, stream_options={"include_usage": True})
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == (
        whole.choices[0].message.content
    )
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [c.choices[0].finish_reason for c in chunks[-2:]] == [None, "length"]
    assert {(c.id, c.usage) for c in chunks} == {(last.id, None)}
    assert (last.choices, last.usage) == ([], whole.usage)
    assert all(chunk.choices for chunk in chat(server, **SAMPLED, stream=True))


def test_n_choices(server, library):
    expected = [
        text_of(library.create_chat_completion(HI, **SAMPLED | {"seed": 5 + i})) for i in range(3)
    ]
    assert len(set(expected)) == 3
    reply = chat(server, **SAMPLED, n=3)
    assert [(c.index, c.message.content) for c in reply.choices] == list(enumerate(expected))
    assert reply.usage.prompt_tokens == chat(server, **SAMPLED).usage.prompt_tokens
    assert reply.usage.completion_tokens == 36

    texts = ["", "", ""]
    for [choice] in (chunk.choices for chunk in chat(server, **SAMPLED, n=3, stream=True)):
        texts[choice.index] += choice.delta.content or ""
    assert texts == expected
    unseeded = chat(server, **SAMPLED | {"seed": None, "temperature": 5}, n=2)
    assert len({choice.message.content for choice in unseeded.choices}) == 2


@pytest.mark.parametrize("prompts", [["Once", "Twice"], [[40, 41], [50]]])
def test_a_list_of_prompts(server, library, prompts):
    reply = complete(server, prompt=prompts, n=2, **SAMPLED)
    assert [choice.text for choice in reply.choices] == [
        text_of(library(prompt, **SAMPLED | {"seed": seed}))
        for prompt in prompts
        for seed in (5, 6)
    ]
    assert complete(server, prompt=prompts[0], **SAMPLED).choices[0].text == reply.choices[0].text


def test_a_completion_with_echo_and_logprobs(server, library):
    options = SAMPLED | {"echo": True, "logprobs": 2}
    [expected] = library("Once", **options)["choices"]
    [choice] = server.answer("/v1/completions", prompt="Once", **options)["choices"]
    assert [each["token"] for each in choice["logprobs"].pop("content")][-12:] == (
        expected["logprobs"]["tokens"][-12:]
    )
    assert choice == expected
    with server.stream("/v1/completions", prompt="Once", **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        assert text_of(events(response)) == expected["text"]

    scored = complete(server, **options | {"max_tokens": 0})
    assert (scored.choices[0].text, scored.usage.completion_tokens) == ("Once", 0)
    assert scored.choices[0].logprobs.token_logprobs == expected["logprobs"]["token_logprobs"][:-12]


def test_tool_calls_and_their_results(server):
    options = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False, "seed": 1}
    [choice] = chat(server, **options).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    jsonschema.validate(json.loads(call.function.arguments), SCHEMA)

    with server.openai.chat.completions.stream(model="chat", messages=HI, **options) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.arguments == call.function.arguments

    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    assert chat(server, messages=[*HI, choice.message, result], tools=TOOLS, max_tokens=1).choices


def test_allowed_tools(server):
    other = {"type": "function", "function": {"name": "other", "parameters": SCHEMA}}
    for name in ("weather", "other"):
        allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
        choice = {"type": "allowed_tools", "allowed_tools": allowed}
        reply = chat(server, tools=[*TOOLS, other], tool_choice=choice, seed=1, max_tokens=60)
        assert {call.function.name for call in reply.choices[0].message.tool_calls} == {name}


def test_a_custom_tool(server):
    grammar = {"syntax": "regex", "definition": 'say "(hi|ho)"\n'}
    custom = {"name": "shell", "format": {"type": "grammar", "grammar": grammar}}
    tools = [{"type": "custom", "custom": custom}]
    choice = {"type": "custom", "custom": {"name": "shell"}}
    options = {"tools": tools, "tool_choice": choice, "seed": 1}
    message = chat(server, **options).choices[0].message
    [call] = message.tool_calls
    assert (call.type, call.custom.name, message.function_call) == ("custom", "shell", None)
    assert call.custom.input in ('say "hi"\n', 'say "ho"\n')

    with server.stream("/v1/chat/completions", messages=HI, **options) as response:
        deltas = [chunk["choices"][0]["delta"] for chunk in events(response)]
    first, *rest = [part for delta in deltas for part in delta.get("tool_calls", ())]
    assert (first["type"], first["custom"]) == ("custom", {"name": "shell", "input": ""})
    assert "".join(part["custom"]["input"] for part in rest) == call.custom.input

    result = {"role": "tool", "tool_call_id": call.id, "content": "hi"}
    assert chat(server, messages=[*HI, message, result], tools=tools, max_tokens=1).choices


def test_a_json_schema(server):
    described = {"type": "json_schema", "json_schema": {"name": "trip", "schema": SCHEMA}}
    reply = chat(server, response_format=described, seed=1)
    jsonschema.validate(json.loads(reply.choices[0].message.content), SCHEMA)


def test_reasoning(server):
    with server.hooks.set("script", "Hm.</think>Yes"):
        reply = chat(server, model="thinker:1b")
        message, counts = reply.choices[0].message, reply.usage.completion_tokens_details
        chunks = list(chat(server, model="thinker:1b", stream=True))
        for hiding in ({"include_reasoning": False}, {"reasoning": {"exclude": True}}):
            [choice] = chat(server, model="thinker:1b", extra_body=hiding).choices
            assert choice.message.to_dict() == {"role": "assistant", "content": "Yes"}
    assert (message.reasoning_content, message.reasoning, message.content) == ("Hm.", "Hm.", "Yes")
    assert len("Hm.") <= counts.reasoning_tokens <= len("Hm.</think>")
    for key in ("reasoning", "reasoning_content"):
        assert "".join(getattr(each.choices[0].delta, key, "") for each in chunks) == "Hm."
    with server.hooks.set("script", "Yes"):
        assert chat(server, model="thinker:1b", reasoning_effort="none").choices[0].message.content


def test_llama_cpp_pythons_own_fields(server):
    def reply(path="/v1/completions", **body):
        return server.answer(path, prompt="Once", max_tokens=6, temperature=0, **body)

    assert text_of(reply(grammar='root ::= "yes"')) == "yes"
    assert text_of(reply(logit_bias={"Z": 100}, logit_bias_type="tokens")) == "ZZZZZZ"
    for least in (0, 4):
        ended = reply(logit_bias={str(TURN_END): 100}, min_tokens=least, user="me", best_of=None)
        assert ended["usage"]["completion_tokens"] == least
    assert text_of(reply("/v1/engines/copilot-codex/completions")) == text_of(reply())


def test_tokenizing(server, library):
    tokens = library.tokenize("aé<|im_end|>", special=True)
    assert server.answer("/extras/tokenize", input="aé<|im_end|>") == {"tokens": tokens}
    assert server.answer("/extras/tokenize/count", input="aé<|im_end|>") == {"count": len(tokens)}
    assert server.answer("/extras/detokenize", tokens=tokens) == {"text": "aé"}


def test_embeddings(server, bert_path):
    texts = [f"text {'a ' * count}" for count in range(70)]
    with Llama(bert_path, device="cpu", embedding=True) as llm:
        plain, count = llm.embed(texts, return_count=True)

    def vectors(**options):
        reply = server.openai.embeddings.create(model="bert", input=texts, **options)
        assert reply.usage.total_tokens == count
        return np.array([each.embedding for each in reply.data])

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    np.testing.assert_array_equal(vectors(extra_body={"normalize": False}), plain)
    np.testing.assert_allclose(vectors(), unit(np.array(plain)), atol=1e-6)
    np.testing.assert_array_equal(vectors(encoding_format="float"), vectors())
    np.testing.assert_allclose(vectors(dimensions=8), unit(np.array(plain)[:, :8]), atol=1e-6)


def test_rerank(server, bert_path):
    documents = ["a b", "c", "d e f", "g"]
    with Llama(bert_path, device="cpu") as llm:
        scores, count = llm.rank("q", documents, return_count=True)
    best = [
        {"index": at, "relevance_score": scores[at], "document": {"text": documents[at]}}
        for at in np.argsort(scores)[::-1]
    ]
    body = {"model": "bert", "query": "q", "documents": [{"text": "a b"}, *documents[1:]]}
    reply = server.answer("/v1/rerank", **body, top_n=3, return_documents=True, raw_scores=True)
    assert (reply["results"], reply["usage"]["total_tokens"]) == (best[:3], count)
    usual = server.answer("/v1/rerank", **body)["results"]
    assert [each["relevance_score"] for each in usual] == pytest.approx(
        [1 / (1 + np.exp(-each["relevance_score"])) for each in best], rel=1e-12
    )
    assert server.answer("/v1/rerank", **body | {"documents": []})["results"] == []

    long = body | {"documents": ["a " * 600]}
    refused = server.post("/v1/rerank", **long, truncate=False)
    assert refused.json()["error"]["code"] == "context_length_exceeded"
    assert server.answer("/v1/rerank", **long, truncate=True)["usage"]["total_tokens"] == 512
    assert "no reranker" in server.post("/v1/rerank", **body | {"model": "chat"}).text


def test_a_language_model_embeds_by_its_last_token(server, chat_path):
    with Llama(chat_path, device="cpu", embedding=True) as llm:
        expected = llm.embed("Hello", normalize=True)[-1]
    [found] = server.openai.embeddings.create(model="chat", input="Hello").data
    np.testing.assert_allclose(found.embedding, expected, atol=1e-6)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "status", "code", "words"),
    [
        ({"model": "gpt-4"}, 404, "model_not_found", "This server has: chat, bert"),
        ({"messages": HI * 300}, 400, "context_length_exceeded", "context window of 2048"),
        ({"messages": []}, 400, None, "messages"),
        ({"temperature": "hot"}, 400, None, "temperature"),
        ({"logit_bias": {"99999": 1}}, 400, None, "99999"),
        ({"grammar": "root ::= missing"}, 400, None, "missing"),
        ({"model": "bert"}, 400, "unsupported", "embedding model"),
    ],
)
def test_errors_have_openais_shape(server, options, status, code, words, stream):
    body = json.dumps({"messages": HI, "stream": stream} | options)
    response = server.http.post("/v1/chat/completions", content=body)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (status, code)
    assert (error["type"], set(error)) == (
        "invalid_request_error",
        {"message", "type", "param", "code"},
    )
    assert words in error["message"]


def test_a_silent_stream_is_kept_alive(monkeypatch):
    async def sent():
        bodies = asyncio.Queue()

        async def batches():
            yield []
            yield [await bodies.get(), await bodies.get()]

        async def send(message):
            if body := message.get("body"):
                bodies.put_nowait(body.decode())

        await Streamed(batches(), Framing("text/plain", "%s", str, ping="ping"))({}, None, send)
        return bodies.get_nowait()

    monkeypatch.setattr("surefoot.server.protocols.streaming._PING_SECONDS", 0.01)
    assert asyncio.run(sent()) == '"ping""ping"'


@pytest.mark.parametrize("pings_first", [False, True])
def test_pings_may_start_a_stream_whose_model_is_slow_to_load(monkeypatch, pings_first):
    sent = []

    async def batches():
        await asyncio.sleep(0.05)
        yield [1]

    async def send(message):
        sent.append(message.get("status") or message["body"])

    monkeypatch.setattr("surefoot.server.protocols.streaming._PING_SECONDS", 0.01)
    framing = Framing("text/plain", "%s", str, ping="ping", pings_first=pings_first)
    asyncio.run(Streamed(batches(), framing)({}, None, send))
    assert list(dict.fromkeys(sent)) == [200, *[b"ping"] * pings_first, b"1", b""]


def test_other_spellings_of_routes(server):
    assert server.http.get("/v1/models/").json() == server.http.get("/v1/models").json()
    for path in ("/health", "/api/tags", "/api/version"):  # As `wget --spider` asks.
        assert server.http.head(path).status_code == 200


def test_other_errors(server):
    latin = server.http.post("/v1/completions", content=b'{"prompt": "\xe9"}')
    assert (latin.status_code, "not UTF-8" in latin.text) == (400, True)
    with pytest.raises(openai.NotFoundError):
        server.openai.models.retrieve("gpt-4")
    with pytest.raises(openai.BadRequestError, match="context window") as caught:
        server.openai.embeddings.create(
            model="bert", input="a " * 600, extra_body={"truncate": False}
        )
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="only 32"):
        server.openai.embeddings.create(model="bert", input="a", dimensions=33)
    for body in (b"{", b"", b"[]", b"\xff"):
        response = server.http.post("/v1/completions", content=body)
        assert (response.status_code, set(response.json())) == (400, {"error"})
    assert server.post("/v1/completions", prompt=[1, "a"]).json()["error"]["param"] == "prompt"
    assert server.post("/v1/images").status_code == 404
    assert server.http.get("/v1/completions").status_code == 405
    assert "/v1/chat/completions" in server.http.get("/openapi.json").json()["paths"]
