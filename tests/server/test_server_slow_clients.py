"""Clients that read or write slowly, or not at all."""

import http.client
import json
import os
import signal
import sys
import time
from contextlib import ExitStack

import pytest
from server_process import (
    BIAS,
    COMMAND,
    HI,
    MOST_MEMORY,
    TIMEOUT_SECONDS,
    eventually,
    raw_request,
    serving,
)

from support.replies import text_of

COMPLETE, CHAT = "/v1/completions", "/v1/chat/completions"
SHORT = {"prompt": "Once", "max_tokens": 4, "logit_bias": BIAS}
ENDLESS = {"prompt": "Once", "max_tokens": 2000, "logit_bias": BIAS, "stream": True}
SCORED = {"messages": HI, "logit_bias": BIAS, "logprobs": True, "top_logprobs": 100, "seed": 1}


@pytest.fixture(scope="module")
def impatient(own_surroundings, chat_path):
    with serving(chat_path, "--read_timeout", 2, "--write_timeout", 2) as running:
        yield running


@pytest.fixture(scope="module")
def patient(own_surroundings, chat_path):
    with serving(chat_path) as running:
        yield running


def response_on(client):
    (response := http.client.HTTPResponse(client)).begin()
    return response


def choices_on(client):
    *lines, last = [line[6:] for line in response_on(client) if line.startswith(b"data: ")]
    assert last == b"[DONE]\n"
    return [json.loads(line)["choices"][0] for line in lines]


def tokens_until_still(server, before):
    """How many it generates until it stops. A request of our own shows that it has had time to."""

    def is_still():
        count = server.metric("generated_tokens_total")
        server.answer(COMPLETE, **SHORT | {"max_tokens": 20})
        return server.metric("generated_tokens_total") == count + 20 and count

    return eventually(is_still) - before


def test_an_unread_stream_waits_for_its_client(patient):
    before = patient.metric("generated_tokens_total")
    with patient.sent(CHAT, **SCORED, n=32, stream=True) as client:
        eventually(lambda: patient.metric("generated_tokens_total") > before)
        assert response_on(client).status == 200
        assert tokens_until_still(patient, before) < 32 * 60
        assert patient.health()["tasks"] == 32
        assert max(patient.peak_memory()) < MOST_MEMORY
    eventually(lambda: patient.metric("tasks") == 0)


def test_a_paused_stream_loses_nothing_even_with_its_worker(patient, library):
    options = SCORED | {"max_tokens": 200, "temperature": 0.8, "stream": True}
    before = patient.metric("generated_tokens_total")
    with patient.sent(CHAT, **options) as client:
        eventually(lambda: patient.metric("generated_tokens_total") > before)
        tokens_until_still(patient, before)
        assert patient.health()["tasks"] == 1
        os.kill(patient.health()["pid"], signal.SIGKILL)
        eventually(lambda: patient.metric("resumed_tasks_total") == 1)
        choices = choices_on(client)
    assert choices == [each["choices"][0] for each in library.create_chat_completion(**options)]


@pytest.mark.full
def test_a_long_stream_that_is_read_keeps_no_scores(chat_path):
    def peaks_after(length):
        with server.stream(COMPLETE, **ENDLESS | options | {"max_tokens": length}) as response:
            assert sum(line.startswith("data: {") for line in response.iter_lines()) > 32 * length
        return server.peak_memory()

    options = {"n": 32, "logprobs": 100}
    with serving(chat_path) as server:
        short, long = peaks_after(50), peaks_after(600)
    assert max(long) < MOST_MEMORY
    assert long[0] - short[0] < 10e6, "Even packed, the scores would take 18 MB"


@pytest.mark.parametrize("more", [0, pytest.param(3, marks=pytest.mark.full)])
def test_stalled_streams_take_no_place_in_the_queue(patient, more):
    def stall():
        """Once it gets a place."""
        client = clients.enter_context(patient.sent(COMPLETE, **ENDLESS, n=128, logprobs=1))
        return (response := response_on(client)).status == 200 and response

    with ExitStack() as clients:
        first = eventually(stall)
        eventually(stall)
        eventually(lambda: patient.post(COMPLETE, **SHORT).is_success)
        assert patient.health()["tasks"] == 256, "Neither was dropped"

        for _ in range(more):
            eventually(stall)
        if more:
            assert patient.health()["tasks"] == 512
            with pytest.raises(http.client.IncompleteRead):
                first.read()
        assert max(patient.peak_memory()) < MOST_MEMORY
        first.close()  # It keeps its socket open.
    eventually(lambda: patient.metric("tasks") == 0)


def test_deadlines(impatient):
    request = raw_request(COMPLETE, **SHORT)
    with ExitStack() as stack:
        silent, half, *dripping = (stack.enter_context(impatient.connect()) for _ in range(5))
        unread = stack.enter_context(impatient.sent(COMPLETE, **ENDLESS, n=4, logprobs=20))
        eventually(lambda: impatient.health()["tasks"] == 4)
        half.sendall(request[:-10])
        starts = [b"GET / HTTP/1.1\r\nA: "] + [
            b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length
            for length in (10**6, 10**9)  # The second is refused, and its body is thrown away.
        ]
        for client, start in zip(dripping, starts, strict=True):
            client.sendall(start)

        def drip():
            """Gives whether the server has closed each."""
            for client in dripping.copy():
                try:
                    client.sendall(b"a")
                except ConnectionError:
                    dripping.remove(client)
            return not dripping

        eventually(drip)
        assert silent.recv(1) == b""
        assert response_on(half).status == 408
        eventually(lambda: impatient.metric("tasks") == 0)
        assert "read nothing" in impatient.log
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response_on(unread).read()


@pytest.mark.full
def test_no_deadline_cuts_an_honest_client_or_a_slow_model(impatient, library):
    """Each of the three takes longer than the time-outs."""
    options = ENDLESS | {"max_tokens": 1000, "logprobs": 100, "seed": 1}
    request = raw_request(COMPLETE, **options, user=" " * 30000)
    with impatient.connect() as client:
        with impatient.holding():
            for at in range(0, len(request), 1000):
                client.sendall(request[at : at + 1000])
                time.sleep(0.1)
            time.sleep(3)
        response, body = response_on(client), b""
        for _ in range(30):
            body += response.read(30000)
            time.sleep(0.1)
        *lines, last = (body + response.read()).decode().strip().split("\n\n")
    assert last == "data: [DONE]"
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data")]
    assert text_of(chunks) == text_of(library(**options | {"logprobs": None}))


@pytest.mark.skipif(sys.platform == "win32", reason="It has no limit on open files")
def test_silent_connections_make_way(chat_path):
    """With the limit that macOS has by default, and no right to raise it."""
    command = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *COMMAND, "serve"]
    flags = ["--read_timeout", -1, "--keep_alive", 0]  # A new worker needs files too.
    with serving(chat_path, *flags, command=command) as server, ExitStack() as clients:
        for _ in range(260):
            clients.enter_context(server.connect())
        assert server.answer(COMPLETE, **SHORT)


def test_sigterm_waits_for_replies_and_not_for_stalled_clients(chat_path, library):
    with serving(chat_path) as server, server.connect() as half, server.connect():
        half.sendall(raw_request(COMPLETE, **SHORT)[:-10])
        with server.sent(COMPLETE, **ENDLESS, logprobs=100):
            eventually(lambda: server.metric("generated_tokens_total"))
            tokens_until_still(server, 0)
            with server.holding():
                honest = server.sent(COMPLETE, **SHORT, seed=1)
                eventually(lambda: server.health()["tasks"] == 2)
                server.process.terminate()
                assert response_on(half).status == 408
            with honest:
                assert text_of(json.load(response_on(honest))) == text_of(library(**SHORT, seed=1))
            assert server.process.wait(TIMEOUT_SECONDS) == 0


@pytest.mark.full
def test_draining_has_a_deadline(chat_path):
    with (
        serving(chat_path, "--drain_timeout", 1) as server,
        server.holding(),
        server.sent(COMPLETE, **SHORT),
    ):
        server.hooks.wait_until_held()
        server.process.terminate()
        assert server.process.wait(TIMEOUT_SECONDS) == 0
        assert "outlasted drain_timeout" in server.log
