"""Requests whose prompts or grammars take long to make."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from server_process import BIAS, HI, MOST_MEMORY, eventually, serving

from support.replies import text_of

CHAT = "/v1/chat/completions"
SHORT = {"messages": HI, "max_tokens": 4, "temperature": 0, "logit_bias": BIAS}


def with_schema(property_count, name="p"):
    properties = {f"{name}{number}": {"type": "integer"} for number in range(property_count)}
    schema = {"type": "object", "properties": properties}
    return SHORT | {"response_format": {"type": "json_object", "schema": schema}, "logit_bias": {}}


def held_count(server):
    return len(list(server.hooks.folder.glob("held-*")))


def test_large_requests_hold_up_no_small_one_and_end_with_their_clients(server):
    large = with_schema(2000) | {"stop": "dawdle", "n": 8}
    with server.hooks.set("dawdle"):
        with ExitStack() as clients:
            for _ in range(4):
                clients.enter_context(server.sent(CHAT, **large))
            server.hooks.wait_until_held()
            eventually(lambda: server.health()["tasks"] == 32)
            assert server.answer(CHAT, **SHORT)
            assert server.answer(CHAT, **with_schema(2))
        eventually(lambda: server.metric("tasks") == 0)
        assert held_count(server) <= 4, "No request's second choice was begun"


def test_requests_take_turns_with_their_choices(server):
    with server.hooks.set("dawdle"), server.sent(CHAT, **SHORT, stop="dawdle", n=128):
        server.hooks.wait_until_held()
        assert server.answer(CHAT, **SHORT)


@pytest.mark.full
def test_a_preparation_that_cannot_be_stopped(chat_path, library):
    def health():
        return server.http.get("/health").json()

    with serving(chat_path, "--worker_timeout", 6) as server, ThreadPoolExecutor(1) as client:
        [worker] = server.workers()
        with server.hooks.set("stick"):
            stuck = client.submit(server.post, CHAT, **SHORT, stop="stick")
            eventually(lambda: "its prompt or grammar" in (server.health()["problem"] or ""))
            assert health()["status"] == "degraded"
            assert stuck.result().status_code == 400
            assert "worker_timeout" in stuck.result().text
            expected = text_of(library.create_chat_completion(**SHORT))
            assert text_of(server.answer(CHAT, **SHORT)) == expected
        assert health()["status"] == "ok"
        assert worker not in server.workers()

        with server.holding(), server.sent(CHAT, **SHORT):
            eventually(lambda: "has not answered" in (server.health()["problem"] or ""))


@pytest.mark.full
def test_four_abandoned_schemas_of_10000_properties(chat_path):
    with serving(chat_path) as server:
        with ExitStack() as clients:
            for name in "abcd":
                clients.enter_context(server.sent(CHAT, **with_schema(10000, name)))
            assert server.answer(CHAT, **SHORT)
        assert server.answer(CHAT, **with_schema(2))
        eventually(lambda: server.metric("tasks") == 0)
        assert (server.health()["problem"], server.health()["failures"]) == (None, 0)
        assert max(server.peak_memory()) < MOST_MEMORY
