"""A short request waits for no long one."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_process import BIAS, eventually, serving

from support.decoding import random_tokens
from support.tiny_gguf import SMALL, TinyModel

SHORT = [1, 2, 1, 2, 1]
BUSY = {
    # Scoring it keeps the steps short, however quick the machine.
    "a long prompt": (
        "/v1/completions",
        {"prompt": random_tokens(6000), "max_tokens": 1, "echo": True, "logprobs": 0},
    ),
    "many choices": (
        "/v1/completions",
        {"prompt": [9], "n": 128, "max_tokens": 60, "logit_bias": BIAS},
    ),
    "many embeddings": ("/v1/embeddings", {"input": [f"Text {n} " * 8 for n in range(1000)]}),
}


@pytest.fixture(scope="module")
def server(own_surroundings, tmp_path_factory):
    model = TinyModel("F32", SMALL, metadata={"llama.context_length": 8192})
    with serving(model.write(tmp_path_factory.mktemp("long") / "long.gguf")) as running:
        yield running


@pytest.mark.parametrize("work", BUSY)
def test_it_goes_between(server, work):
    path, body = BUSY[work]
    with server.hooks.set("batches") as log, ThreadPoolExecutor(2) as clients:
        with server.holding(steps=2 if work == "many choices" else 0):
            busy = clients.submit(server.answer, path, **body)
            server.hooks.wait_until_held()
            tasks = server.health()["tasks"]
            short = clients.submit(server.answer, "/v1/completions", prompt=SHORT, max_tokens=1)
            eventually(lambda: server.health()["tasks"] > tasks)
        assert short.result()["usage"]["prompt_tokens"] == len(SHORT)
        busy.result()
        steps = [Counter(line.split()) for line in log.read_text().splitlines()]
    totals = sum(steps, Counter())
    [turn] = [at for at, step in enumerate(steps) for id in step if totals[id] == step[id] == 5]
    # It is prepared on a thread while steps go on, and the first choice ends only at step 60.
    assert turn < min(len(steps) - 1, 50)
