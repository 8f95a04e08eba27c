"""Many clients at once."""

import itertools
import json
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from server_process import BIAS, HI, events, eventually, serving

from support.decoding import random_tokens
from support.replies import finish_of, text_of

ENDLESS = {"prompt": "Once", "max_tokens": 2000, "logit_bias": BIAS}


def steps_in(file):
    """For each, how many rows each sequence had."""
    return [Counter(line.split()) for line in file.read_text().splitlines()]


def wait_until_idle(server):
    eventually(lambda: server.metric("tasks") == 0)


def test_200_requests_from_32_clients(server, library):
    def request(number):
        shared = f"Group {number % 3} " * 12
        messages = [{"role": "user", "content": shared + str(number) * (number % 7)}]
        options = {"seed": number, "temperature": 0.8, "max_tokens": 10 + number % 30}
        return {"messages": messages, "logit_bias": BIAS, **options}

    def ask(number):
        if number % 2:
            return text_of(server.answer("/v1/chat/completions", **request(number)))
        leaves = {"max_tokens": 1500} if number % 5 == 0 else {}
        with server.stream("/v1/chat/completions", **request(number) | leaves) as response:
            if not leaves:
                return text_of(events(response))
            assert len(list(itertools.islice(response.iter_lines(), number % 4))) == number % 4
        return None

    def held():
        """Connections are the clients' to keep, and the worker's threads are bounded."""
        front, worker = map(psutil.Process, (server.process.pid, server.health()["pid"]))
        files = front.num_fds() - len(front.net_connections())
        return files, worker.num_fds(), server.workers()

    before = held()
    with server.hooks.set("batches") as log, ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(ask, range(200)))
        widest = max(map(len, steps_in(log)))
    expected = [text_of(library.create_chat_completion(**request(n))) for n in range(200)]
    assert answers == [None if n % 10 == 0 else text for n, text in enumerate(expected)]
    assert widest > 4

    wait_until_idle(server)
    eventually(lambda: held() == before)
    # Finished conversations may keep one context's worth, and this one takes all of that.
    server.answer("/v1/completions", prompt=random_tokens(2040, seed=3), max_tokens=1)
    assert server.metric("kv_cache_positions") == 2048
    assert server.health()["failures"] == 0


@pytest.mark.parametrize("stream", [True, False])
def test_a_disconnect_frees_its_sequence_at_once(server, stream):
    body = json.dumps(ENDLESS | {"stream": stream}).encode()
    head = (
        f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with server.hooks.set("batches") as log:
        with server.holding(steps=3):
            with socket.create_connection(server.address) as client:
                client.sendall(head.encode() + body)
                server.hooks.wait_until_held()
            eventually(lambda: server.health()["tasks"] == 0)
        wait_until_idle(server)
        assert len(steps_in(log)) < 100


def test_a_long_prompt_stalls_no_stream(server):
    prompt = random_tokens(2000, seed=1)
    with server.hooks.set("batches") as log, ThreadPoolExecutor(2) as clients:
        with server.holding(steps=3):
            short = clients.submit(server.answer, "/v1/completions", **ENDLESS)
            server.hooks.wait_until_held()
            long = clients.submit(
                server.answer, "/v1/completions", prompt=prompt, max_tokens=1, echo=True, logprobs=0
            )
            eventually(lambda: server.health()["tasks"] == 2)
        assert short.result()["usage"]["completion_tokens"] == 2000
        assert long.result()["usage"]["prompt_tokens"] == 2000
        [reply], *steps = steps_in(log)
        chunked = [step for step in steps if step.keys() != {reply}]
    assert len(chunked) > 1
    assert all(step[reply] == 1 for step in chunked)


def test_choices_share_their_prompt(server):
    with server.hooks.set("batches") as log:
        server.answer("/v1/completions", prompt=random_tokens(500, seed=2), max_tokens=1, n=8)
        assert sum(step.total() for step in steps_in(log)) < 500 + 8 * 64


def test_users_who_take_turns_keep_their_history(server):
    chats = [[{"role": "user", "content": f"User {number} " * 30}] for number in range(3)]

    def take_turn(messages):
        with server.hooks.set("batches") as log:
            server.answer("/v1/chat/completions", messages=messages, max_tokens=1)
            rows = sum(step.total() for step in steps_in(log))
        messages += [{"role": "assistant", "content": "So"}, *HI]
        return rows

    assert min(map(take_turn, chats)) > 200
    assert max(map(take_turn, chats * 2)) < 100


def test_requests_wait_when_the_cache_is_full(chat_path, library):
    """There is room for 320 positions, and six replies need 1200."""
    options = {"prompt": "Once", "max_tokens": 196, "logit_bias": BIAS}
    with (
        serving(chat_path, "--n_ctx", 256, hooks=["no-cache"]) as server,
        server.hooks.set("batches") as log,
    ):
        reply = server.answer("/v1/completions", n=6, seed=0, **options)
        assert sum(step.total() for step in steps_in(log)) > 1300, "None was evaluated again"
        filled = server.answer("/v1/chat/completions", messages=HI, logit_bias=BIAS)
    texts = [choice["text"] for choice in reply["choices"]]
    assert texts == [text_of(library(**options, seed=seed)) for seed in range(6)]
    assert (finish_of(filled), filled["usage"]["total_tokens"]) == ("length", 256)
