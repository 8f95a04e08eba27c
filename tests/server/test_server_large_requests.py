"""A request that is small on the wire cannot become large in memory."""

import json

import psutil
import pytest
from server_process import BIAS, HI, MOST_MEMORY

from surefoot.server.protocols.bodies import MOST_CONTAINERS, MOST_VALUES, check_complexity
from surefoot.server.refusals import RefusalError


@pytest.fixture(autouse=True)
def stays_small(server):
    yield
    assert max(server.peak_memory()) < MOST_MEMORY


@pytest.mark.parametrize(
    ("path", "field", "item"),
    [
        ("/v1/chat/completions", "messages", 1),
        ("/v1/chat/completions", "tools", 1),
        ("/v1/completions", "stop", 1),
        ("/v1/embeddings", "input", None),
        ("/v1/rerank", "documents", 1),
        ("/extras/detokenize", "tokens", ""),
        ("/api/chat", "messages", 1),
        ("/api/generate", "context", ""),
        ("/api/embed", "input", 1),
    ],
)
def test_a_long_list_of_wrong_types(server, path, field, item):
    usual = {"query": "a"} | ({"messages": HI} if field == "tools" else {})
    response = server.post(path, **usual | {field: [item] * 700_000})
    assert response.status_code == 400
    assert f"Bad {field}" in response.text


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": [[None] * 700_000]},
        {"prompt": "a", "logit_bias": dict.fromkeys(map(str, range(300_000)), "")},
        {"prompt": "a", "anything": [[]] * 4_000_000},
    ],
    ids=["ids", "biases", "arrays"],
)
def test_other_swarms(server, fields):
    body = json.dumps(fields, separators=(",", ":"))
    assert server.http.post("/v1/completions", content=body).status_code == 400


def test_punctuation_in_a_text_is_no_value():
    text = '[{\\",:\\' * MOST_VALUES
    check_complexity(json.dumps([text, text, [[]] * (MOST_CONTAINERS - 2)]).encode())
    with pytest.raises(RefusalError, match="arrays and objects"):
        check_complexity(json.dumps([text, [[]] * MOST_CONTAINERS]).encode())


def test_a_long_query_with_many_documents(server):
    body = {"model": "bert", "documents": ["b"] * 2048}
    response = server.post("/v1/rerank", query="a " * 100_000, **body)
    assert response.status_code == 400
    assert "The query has 100000 tokens" in response.text


@pytest.mark.full
def test_a_long_query_that_may_be_cut(server):
    body = {"model": "bert", "documents": ["b"] * 2048, "truncate": True}
    reply = server.answer("/v1/rerank", query="a " * 100_000, **body)
    assert reply["usage"]["total_tokens"] == 2048 * 512


@pytest.mark.parametrize("stream", [False, True])
def test_echo_with_many_logprobs(server, stream):
    body = {"prompt": "1" * 2000, "echo": True, "logprobs": 100, "max_tokens": 1}
    response = server.post("/v1/completions", n=32, stream=stream, **body)
    assert (response.status_code, "limit of 250000 logprobs" in response.text) == (400, True)


def test_echo_just_within_the_limit(server):
    reply = server.answer("/v1/completions", prompt="1" * 2040, echo=True, logprobs=100)
    assert len(reply["choices"][0]["logprobs"]["top_logprobs"]) >= 2040


def test_logprobs_of_replies_that_are_not_streamed(server):
    body = {"messages": HI, "logprobs": True, "top_logprobs": 100, "n": 128, "logit_bias": BIAS}
    response = server.post("/v1/chat/completions", **body)
    assert (response.status_code, "limit of 250000 logprobs" in response.text) == (400, True)
    reply = server.answer("/v1/chat/completions", **body, max_tokens=19)
    assert reply["usage"]["completion_tokens"] == 128 * 19


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat"])
def test_a_message_near_the_largest_body(server, path):
    response = server.post(path, messages=[{"role": "user", "content": "word " * 3_000_000}])
    assert response.status_code == 400
    assert "context window" in response.text


def test_counting_a_long_texts_tokens(server):
    assert server.answer("/extras/tokenize/count", input="ab " * 3_000_000)["count"] > 3_000_000


def test_the_last_request_is_let_go(server):
    def held():
        server.health()  # Garbage is collected as a request begins.
        return psutil.Process(server.process.pid).memory_info().rss

    server.answer("/v1/chat/completions", messages=HI, max_tokens=1)
    before, text = held(), "word " * 3_000_000
    server.post("/v1/chat/completions", messages=[{"role": "user", "content": text}])
    assert held() < before + len(text)
