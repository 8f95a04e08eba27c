"""A field that would change the answer takes effect or is refused, and no text is cut unasked."""

import json
import time

import numpy as np
import pytest
from server_process import BIAS, HI, serving

from support.replies import text_of
from support.tiny_bert import CLS, SEP
from support.tiny_gguf import SMALL, TURN_END, TinyModel
from surefoot import Llama

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PROMPTS = {CHAT: {"messages": HI}, COMPLETIONS: {"prompt": "Hi"}}
PROMPTS |= {"/api/chat": {"messages": HI}, "/api/generate": {"prompt": "Hi"}}
SCHEMA = {"enum": ["only this"]}


def said(server, path, **fields):
    usual = {"seed": 1, "logit_bias": BIAS} if "v1" in path else {"seed": 1}
    if not fields.keys() & {"n_predict", "max_new_tokens", "max_completion_tokens", "options"}:
        usual["max_tokens"] = 30
    reply = server.answer(path, **PROMPTS[path] | usual | {"stream": False} | fields)
    return text_of(reply) if "v1" in path else reply["response"]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"n_predict": 3}, {"max_tokens": 3}),
        ({"max_new_tokens": 3, "max_tokens": 3}, {"max_tokens": 3}),
        ({"max_completion_tokens": 3}, {"max_tokens": 3}),
        ({"options": {"num_predict": 3, "num_ctx": 9}}, {"max_tokens": 3}),
        ({"repetition_penalty": 5}, {"repeat_penalty": 5}),
        ({"mirostat": 2, "mirostat_tau": 1}, {"mirostat_mode": 2, "mirostat_tau": 1}),
        ({"samplers": ["dry", "top_k"]}, {"temperature": 1, "top_p": 1, "min_p": 0}),
        ({"json_schema": SCHEMA}, {"grammar": r'root ::= "\"only this\""'}),
        ({"json_schema": {"name": "a", "schema": SCHEMA}}, {"guided_json": SCHEMA}),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, {"json_schema": SCHEMA}),
    ],
    ids=str,
)
def test_another_servers_spelling_takes_effect(server, path, theirs, ours):
    assert said(server, path, **theirs) == said(server, path, **ours) != said(server, path)


def test_ignore_eos_and_repeat_last_n(server):
    ending = {"logit_bias": BIAS | {str(TURN_END): 100}}
    assert said(server, CHAT, **ending) == ""
    assert said(server, CHAT, **ending, ignore_eos=True) == said(server, CHAT)
    assert said(server, CHAT, repeat_penalty=9, repeat_last_n=0) == said(server, CHAT)


@pytest.mark.parametrize("path", [CHAT, "/api/chat"])
def test_a_system_prompt_beside_the_messages(server, path):
    messages = [{"role": "system", "content": "Be brief"}, *HI]
    expected = said(server, path, messages=messages)
    assert said(server, path, system="Be brief") == expected != said(server, path)
    assert said(server, path, system="Be brief", messages=messages) == expected


OFF = [
    {"enable_thinking": False},
    {"think": False},
    {"thinking": {"type": "disabled"}},
    {"reasoning": {"effort": "none"}},
    {"reasoning": {"enabled": False}},
    {"reasoning_effort": "none"},
    {"thinking_budget": 0},
    {"reasoning_budget_tokens": 0},
    {"chat_template_kwargs": {"thinking": False}},
    {"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": False}},
]
ON = [
    {},
    {"think": "low"},
    {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    {"thinking": {"type": "adaptive"}},
    {"reasoning": {"max_tokens": 2000}},
    {"enable_thinking": True, "thinking_budget": 4096},
    {"thinking_budget_tokens": -1},
]


@pytest.mark.parametrize("path", [CHAT, "/api/chat"])
def test_the_thinking_switch(server, path):
    with server.hooks.set("script", "Yes"):  # Which is a thought, if the prompt opens one.
        for switch in OFF + ON:
            answer = said(server, path, model="thinker:1b", **switch)
            assert answer == ("Yes" if switch in OFF else ""), switch


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": [{"role": "user", "content": "a?"}], "max_tokens": 3, "stop": "?!"}),
        (COMPLETIONS, {"prompt": ["a?"], "max_tokens": 3}),
        ("/api/generate", {"prompt": "a?", "system": "?", "num_predict": 3, "stream": False}),
        ("/v1/embeddings", {"input": "a?"}),
        ("/v1/rerank", {"model": "bert", "query": "a?", "documents": ["b?"]}),
        ("/extras/tokenize", {"input": "a?"}),
    ],
)
def test_half_an_emoji_is_replaced(server, path, body):
    def answer(escape):
        text = json.dumps(body | {"seed": 1}).replace("?", escape)
        reply = server.http.post(path, content=text).raise_for_status().json()
        return [reply.get(key) for key in ("choices", "context", "data", "results", "tokens")]

    assert answer(r"\ud83d") == answer(r"\udc80") == answer(r"\ufffd")
    assert path == "/v1/rerank" or answer(r"\ud83d\ude00") != answer(r"\ufffd\ufffd")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": HI, "max_tokens": 1}),
        (COMPLETIONS, {"prompt": "a", "max_tokens": 1, "stream": True}),
        ("/v1/embeddings", {"input": "a"}),
        ("/v1/rerank", {"model": "bert", "query": "a", "documents": ["b"]}),
        ("/extras/tokenize", {"input": "a"}),
    ],
)
def test_keep_alive(server, path, body):
    name = body.get("model", "chat")
    for hours in (5, 1):
        server.post(path, **body, keep_alive=f"{hours}h").raise_for_status()
        [model] = [each for each in server.ollama.ps().models if each.name == f"{name}:latest"]
        assert round((model.expires_at.timestamp() - time.time()) / 3600) == hours


@pytest.mark.parametrize("path", [CHAT, "/api/chat"])
def test_a_last_message_of_the_assistants(server, path):
    def reply(**fields):
        return said(server, path, messages=[*HI, {"role": "assistant", "content": "So"}], **fields)

    def after(ending):
        prompt = f"<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nSo{ending}"
        if path == CHAT:
            return said(server, COMPLETIONS, prompt=prompt, temperature=0)
        return said(server, "/api/generate", prompt=prompt, raw=True, temperature=0)

    for fields in ({}, {"continue_final_message": True}, {"add_generation_prompt": False}):
        assert reply(**fields, temperature=0) == after("")
    for fields in ({"continue_final_message": False}, {"add_generation_prompt": True}):
        assert reply(**fields, temperature=0) == after("<|im_end|>\n<|im_start|>assistant\n")


def test_ollamas_options_beside_their_object(server):
    options = {"temperature": 2, "num_predict": 9}
    inside = said(server, "/api/chat", options=options)
    assert said(server, "/api/chat", **options, options={}) == inside
    assert inside != said(server, "/api/chat", options={"num_predict": 9})


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        (CHAT, {"lora": [{"id": 0, "scale": 1}]}, "There is no LoRA adapter 0"),
        (CHAT, {"dry_multiplier": 0.8}, "dry_multiplier"),
        (CHAT, {"guided_regex": "a+"}, "guided_regex"),
        (CHAT, {"thinking_budget_tokens": 9}, "budget"),
        (CHAT, {"samplers": "temperature;top_k"}, "order"),
        (CHAT, {"n_predict": 3, "max_tokens": 4}, "n_predict and max_tokens"),
        (CHAT, {"continue_final_message": True}, "Only an assistant's"),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}, "only one"),
        ("/api/chat", {"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "custom tools"),
        (CHAT, {"best_of": 2}, "best_of"),
        (CHAT, {"grammar": 'root ::= "a"', "json_schema": SCHEMA}, "grammar"),
        (COMPLETIONS, {"grammar": 'root ::= "a"', "json_schema": SCHEMA}, "grammar"),
        (COMPLETIONS, {"messages": HI}, "/v1/chat/completions"),
        (COMPLETIONS, {"prompt": None}, "Bad prompt"),
        ("/api/chat", {"messages": [], "prompt": "Hi"}, "/api/generate"),
        ("/api/chat", {"response_format": {"type": "json_object"}}, "use format"),
        ("/api/chat", {"options": {"xtc_probability": 0.5}}, "xtc_probability"),
        ("/api/generate", {"prompt": "", "messages": HI}, "/api/chat"),
        ("/api/chat", {"images": ["AAAA"]}, "put them in a message"),
        ("/v1/chat/completions", {"images": ["AAAA"]}, "in a chat's message"),
        ("/api/generate", {"model": "base", "system": "Be brief"}, "no chat template"),
        ("/api/generate", {"raw": True, "system": "Be brief"}, "has raw"),
        ("/api/embed", {"prompt": "a"}, "input"),
        ("/api/embeddings", {"input": "a"}, "/api/embed"),
        ("/v1/embeddings", {"input": "a", "input_type": "query"}, "input_type"),
    ],
    ids=str,
)
def test_what_cannot_take_effect_is_refused(server, path, fields, words):
    response = server.post(path, **PROMPTS.get(path, {}) | fields)
    assert response.status_code == 400
    assert words in response.text


def test_fields_that_change_nothing_are_ignored(server):
    idle = {"lora": [], "dry_multiplier": 0, "dry_base": 1.75, "xtc_threshold": 0.1, "tfs_z": 1}
    idle |= {"top_n_sigma": -1, "cache_prompt": True, "user": "a", "modalities": ["text"]}
    idle["samplers"] = "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature"
    assert said(server, CHAT, **idle) == said(server, CHAT)


def test_the_files_sampling_is_each_routes_default(server, chat_path):
    values = {"general.sampling.temp": 1.5, "general.sampling.top_p": 0.5}
    path = TinyModel("F32", SMALL, metadata=values).write(chat_path.with_name("sampling.gguf"))
    with serving(path) as own:
        for route in PROMPTS:
            assert said(own, route) == said(server, route, temperature=1.5, top_p=0.5)
            assert said(own, route, top_p=1) == said(server, route, temperature=1.5, top_p=1)
            assert said(own, route) != said(server, route)


def test_a_long_text_counts_whole_on_every_route(server, bert_path):
    text = "a " * 500 + "b " * 500
    with Llama(bert_path, device="cpu", embedding=True) as llm:
        vector, score = llm.embed(text, normalize=True), llm.rank("c", [text])[0]
        short_score = llm.rank("c", ["a a"])[0]
    plain = np.array(server.ollama.embeddings("bert", text).embedding)
    for got in (
        server.openai.embeddings.create(model="bert", input=text).data[0].embedding,
        server.ollama.embed("bert", text).embeddings[0],
        plain / np.linalg.norm(plain),
    ):
        np.testing.assert_allclose(got, vector, atol=1e-6)

    def ranked(**fields):
        reply = server.answer(
            "/v1/rerank", model="bert", query="c", documents=[text], raw_scores=True, **fields
        )
        return reply["results"][0]["relevance_score"]

    assert (ranked(), ranked(max_tokens_per_doc=2)) == (score, short_score)
    cut = server.answer("/v1/embeddings", model="bert", input=text, truncate=True)
    assert cut["usage"]["total_tokens"] == 512


@pytest.mark.parametrize(
    ("model", "ids"), [("bert", [9, 10]), ("bert", [CLS, 9]), ("chat", [9906, 1917])]
)
def test_another_tokenizers_ids_are_refused(server, model, ids):
    response = server.post("/v1/embeddings", model=model, input=[ids])
    assert response.status_code == 400
    assert "check_embedding_ctx_length=False" in response.json()["error"]["message"]


def test_the_models_own_ids_are_embedded(server):
    ids = server.answer("/extras/tokenize", model="bert", input="a b")["tokens"]
    assert (ids[0], ids[-1]) == (CLS, SEP)
    replies = [server.answer("/v1/embeddings", model="bert", input=each) for each in (ids, "a b")]
    assert json.dumps(replies[0]) == json.dumps(replies[1])
