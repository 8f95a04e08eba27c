"""Workers share one budget of memory."""

import dataclasses
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from server_process import BIAS, COMMAND, eventually, failure_of, serving

from support.replies import text_of
from support.sim_gpu import SCRIPT
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama

REQUEST = {"max_tokens": 9, "temperature": 0, "logit_bias": BIAS}
ASSURED = 8192  # Tokens.


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    shape = dataclasses.replace(SMALL, heads=2, head_size=32, context_length=4 * ASSURED)
    return TinyModel("F32", shape).write(tmp_path_factory.mktemp("memory") / "long.gguf")


@pytest.fixture(scope="module")
def share(path):
    """What a loaded model claims: nearly all of it is for its cache."""
    with Llama(path, device="cpu", n_threads=1) as llm:
        llm.eval([1] * 1024)
        [cpu] = llm.placement
    return cpu.weight_bytes + cpu.mapped_bytes + cpu.cache_bytes * ASSURED // 1024


@contextmanager
def serving_three(path, *words, **options):
    models = [{"model": str(path), "model_alias": name} for name in "abc"]
    (config := path.with_name("config.json")).write_text(json.dumps({"models": models}))
    with serving("--config_file", config, *words, **options) as server:
        yield server


def loaded(server):
    return {each.model.removesuffix(":latest") for each in server.ollama.ps().models}


def complete(server, name, length=2):
    return server.answer("/v1/completions", model=name, prompt=[55] * length, **REQUEST)


def test_idle_models_make_room_and_busy_ones_are_waited_for(path):
    with serving_three(path) as server, ThreadPoolExecutor(3) as clients:
        server.ollama.generate("b")
        with server.hooks.set("no-memory"):
            with server.holding(3, "a"):
                busy = clients.submit(complete, server, "a")
                server.hooks.wait_until_held()
                waiting = clients.submit(complete, server, "c")
                eventually(lambda: "c: waiting for the memory of a" in server.log)
                assert loaded(server) == {"a"}
            assert text_of(busy.result()) == text_of(waiting.result())
        assert loaded(server) == {"c"}
        assert len(server.workers()) == 1
        [model] = server.http.get("/api/ps").json()["models"]
        assert model["devices"] == [{"device": "cpu", "size": model["size"], "layers": 2}]


@pytest.mark.full
def test_the_model_unused_for_longest_goes(path, share):
    with serving_three(path, "--max_memory", int(2.9 * share)) as server:
        for name in "bac":
            complete(server, name)
        assert loaded(server) == {"a", "c"}


@pytest.mark.full
def test_a_stream_of_requests_cannot_keep_another_model_out(path, share):
    with serving_three(path, "--max_memory", int(1.9 * share)) as server:
        with ThreadPoolExecutor(3) as clients, server.holding(3, "a"):
            answers = [clients.submit(complete, server, "a")]
            server.hooks.wait_until_held()
            answers.append(clients.submit(complete, server, "b"))
            eventually(lambda: "b: waiting" in server.log)
            answers.append(clients.submit(complete, server, "a"))
            eventually(lambda: server.health("a")["tasks"] == 2)
        assert len({text_of(each.result()) for each in answers}) == 1
        assert server.log.index("room for b") < server.log.index("room for a")


@pytest.mark.full
def test_a_load_that_nobody_waits_for_is_given_up(path, share):
    with serving_three(path, "--max_memory", int(1.9 * share)) as server:
        with ThreadPoolExecutor(1) as clients, server.holding(3, "a"):
            clients.submit(complete, server, "a")
            server.hooks.wait_until_held()
            with server.sent("/v1/completions", model="b", prompt="Hi"):
                eventually(lambda: "b: waiting" in server.log)
            eventually(lambda: len(server.workers()) == 1)
        complete(server, "a")
        assert loaded(server) == {"a"}


@pytest.mark.full
def test_caches_together_stay_within_the_budget(path, share):
    """Each of two prompts fits only once the other model has gone."""
    budget, length = int(2.9 * share), 2 * ASSURED
    with serving_three(path, "--max_memory", budget) as server, ThreadPoolExecutor(2) as clients:
        server.ollama.generate("b")
        assert loaded(server) == {"a", "b"}
        answers = [clients.submit(complete, server, name, length) for name in "ab"]
        sizes = []
        while not all(each.done() for each in answers):
            sizes.append(sum(each.size for each in server.ollama.ps().models))
            time.sleep(0.1)
        assert text_of(answers[0].result()) == text_of(answers[1].result())
        assert 1.9 * share < max(sizes) <= budget
        assert "paused until there is more memory" in server.log
        assert server.metric("worker_failures_total") == 0

        response = server.post("/v1/completions", model="a", prompt=[56] * 3 * ASSURED, **REQUEST)
        assert (response.status_code, "max_memory" in response.text) == (503, True)
        assert complete(server, "a")


@pytest.mark.full
def test_a_model_beyond_the_budget_says_so(path):
    assert "but max_memory is 1.0 MiB" in failure_of(path, "--max_memory", "1MiB")


@pytest.mark.full
def test_two_models_share_a_gpu(path):
    command = [SCRIPT, "--fast", "--cc", "9.0", "--", *COMMAND, "serve"]
    with serving_three(path, "--device", "cuda", command=command) as server:
        assert text_of(complete(server, "a")) == text_of(complete(server, "b"))
        models = server.http.get("/api/ps").json()["models"]
        assert [each["devices"][-1]["device"] for each in models] == ["cuda:0"] * 2
        assert all(each["size_vram"] for each in models)
