"""Workers that die, hang or are signalled, and servers that do."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from server_process import BIAS, HI, events, eventually, is_gone, serving

from support.replies import text_of
from support.tiny_gguf import TURN_END
from surefoot.server.supervision.recovery import Recovery

SAMPLED = {"seed": 7, "temperature": 1.5, "max_tokens": 40, "logit_bias": BIAS}
COMPLETION = {"prompt": "Once", **SAMPLED}
PARAMETERS = {"type": "object", "properties": {"a": {"enum": ["x" * 40]}}, "required": ["a"]}

# Each has state of another kind to carry over.
REQUESTS = [
    ("/v1/chat/completions", {"messages": HI, "logprobs": True, "top_logprobs": 2, **SAMPLED}),
    ("/v1/completions", COMPLETION | {"echo": True, "logprobs": 1, "repeat_penalty": 1.5}),
    ("/v1/completions", COMPLETION | {"mirostat_mode": 2, "mirostat_eta": 1}),
    ("/v1/completions", COMPLETION | {"logit_bias": {str(TURN_END): 100}, "min_tokens": 30}),
    ("/v1/completions", COMPLETION | {"logit_bias": {}, "grammar": 'root ::= [é-ü]{30} "."'}),
    ("/v1/completions", COMPLETION | {"grammar": 'root ::= "X"{30} "YZ"', "stop": "X" * 20 + "Y"}),
    (
        "/v1/chat/completions",
        {"messages": HI, "seed": 1, "tool_choice": "required", "parallel_tool_calls": False}
        | {"tools": [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}]},
    ),
]


def choices_of(server, path, body, stream):
    if stream:
        with server.stream(path, **body) as response:
            replies = events(response)
        assert len({reply["id"] for reply in replies}) == 1
    else:
        replies = [server.answer(path, **body)]
    choices = [reply["choices"][0] for reply in replies]
    for choice in choices:
        for call in choice.get("delta", choice.get("message", {})).get("tool_calls", ()):
            call["id"] = "id" in call
    return choices


def test_killed_workers_lose_and_repeat_nothing(chat_path):
    cases = [(*request, stream) for request in REQUESTS for stream in (True, False)]
    with serving(chat_path) as server, ThreadPoolExecutor(len(cases)) as clients:
        expected = [choices_of(server, *case) for case in cases]
        with server.hooks.set("die", 25):
            with server.holding():
                answers = [clients.submit(choices_of, server, *case) for case in cases]
                eventually(lambda: server.health()["tasks"] == len(cases))
            eventually(lambda: server.health()["failures"])
        assert [answer.result() for answer in answers] == expected
        assert server.metric("resumed_tasks_total") >= len(cases) // 2
        assert server.http.get("/health").json()["status"] == "ok"


def test_kill_9_in_the_middle_of_both_protocols(server, library):
    options = {"options": {"seed": 1}, "format": {"type": "string", "pattern": "^[A-Z]{40}$"}}
    whole = server.ollama.generate("chat", "Hi", **options)
    old = server.health()["pid"]
    with server.holding(steps=10):
        lines = server.ollama.generate("chat", "Hi", **options, stream=True)
        said = next(lines).response
        server.hooks.wait_until_held()
        with ThreadPoolExecutor(1) as client:
            other = client.submit(choices_of, server, "/v1/completions", COMPLETION, True)
            eventually(lambda: server.health()["tasks"] == 2)
            os.kill(old, signal.SIGKILL)
            rest = list(lines)
    assert said + "".join(line.response for line in rest) == whole.response
    assert rest[-1].context == whole.context
    assert "".join(each["text"] for each in other.result()) == text_of(library(**COMPLETION))
    health = server.health()
    assert (health["failures"], health["last_failure"]) == (1, "The worker was killed by SIGKILL")
    assert server.workers() == [health["pid"]] != [old]

    os.kill(health["pid"], signal.SIGKILL)  # An idle one is replaced too.
    eventually(lambda: server.health()["pid"] not in (None, health["pid"]))


def test_a_hung_worker_is_replaced(chat_path, library):
    with serving(chat_path, "--worker_timeout", 3) as server, server.holding(steps=10):
        old = server.health()["pid"]
        with server.stream("/v1/completions", **COMPLETION) as response:
            assert text_of(events(response)) == text_of(library(**COMPLETION))
        # On a slow machine, a successor's load may have run out of time too.
        assert "The worker hung for 3 seconds" in server.log
        assert "hung" in server.health()["last_failure"]
        assert is_gone(old)


def test_a_request_that_kills_every_worker_fails(chat_path):
    with serving(chat_path) as server:
        with server.hooks.set("die", 0), server.stream("/v1/completions", **COMPLETION) as response:
            [line] = filter(lambda line: line.startswith("data"), response.iter_lines())
        error = json.loads(line.removeprefix("data: "))["error"]
        assert error["type"] == "server_error"
        assert "5 workers in a row were lost" in error["message"]
        assert server.answer("/v1/completions", **COMPLETION)


def test_a_model_that_cannot_be_loaded_again(chat_path, tmp_path):
    (path := tmp_path / "model.gguf").write_bytes(chat_path.read_bytes())
    with serving(path) as server:
        with server.holding(steps=5), server.stream("/api/generate", prompt="Hi") as response:
            server.hooks.wait_until_held()
            path.rename(away := tmp_path / "away")
            os.kill(server.health()["pid"], signal.SIGKILL)
            assert "model.gguf" in json.loads(list(response.iter_lines())[-1])["error"]
        assert server.http.get("/health").json()["status"] == "degraded"
        away.rename(path)
        assert server.answer("/v1/completions", **COMPLETION)
        assert server.http.get("/health").json()["status"] == "ok"


def test_workers_die_with_the_server(chat_path):
    with serving(chat_path) as server, server.holding():
        [worker] = server.workers()
        with server.stream("/v1/completions", **COMPLETION):
            server.hooks.wait_until_held()
            server.process.kill()
            eventually(lambda: is_gone(worker))


@pytest.mark.parametrize("is_repeated", [False, True])
def test_sigterm_drains(chat_path, library, is_repeated):
    with serving(chat_path) as server, ThreadPoolExecutor(1) as client:
        [worker] = server.workers()
        with server.holding(steps=5):
            answer = client.submit(choices_of, server, "/v1/completions", COMPLETION, True)
            server.hooks.wait_until_held()
            for pid in (worker, server.process.pid):  # As a service manager does.
                os.kill(pid, signal.SIGTERM)
            eventually(lambda: "Draining" in server.log)
            if is_repeated:
                server.process.terminate()
                server.process.wait()
        if is_repeated:
            assert isinstance(answer.exception(), httpx.TransportError | AssertionError)
        else:
            assert "".join(c["text"] for c in answer.result()) == text_of(library(**COMPLETION))
        assert server.process.wait() == 0
        assert is_gone(worker)


def test_backing_off(monkeypatch):
    now = 1000.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    recovery = Recovery()
    for _ in range(5):  # Far apart, failures never add up.
        recovery.note_failure("719", on_gpu=True)
        now += 601
    assert recovery.why_on_cpu is None

    for _ in range(2):
        recovery.note_failure("719", on_gpu=True)
    for delay in (60, 300, 1800, 1800):
        assert recovery.why_on_cpu is None
        recovery.note_failure("719", on_gpu=True)
        assert "719" in recovery.why_on_cpu
        now += delay - 1
        assert not recovery.is_gpu_due
        now += 1
        assert recovery.is_gpu_due
        recovery.retry_gpu()

    pauses = []
    for _ in range(10):
        recovery.note_failure("killed", on_gpu=False)
        pauses.append(recovery.pause)
    assert pauses == [0, 0, 0, 1, 2, 4, 8, 16, 30, 30]
