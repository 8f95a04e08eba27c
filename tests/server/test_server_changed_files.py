"""A served model's files change in the middle of a reply."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_process import BIAS, eventually, serving

from support.replies import text_of
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel

MODEL, OTHER = TinyModel("F32", SMALL), TinyModel("F32", SMALL, seed=1)
COMPLETION = {"prompt": "Once", "seed": 7, "temperature": 1.5, "max_tokens": 40, "logit_bias": BIAS}


def write_files(folder, model, seed):
    """Two parts and an adapter, too old to be taken for a later write."""
    folder.mkdir()
    adapter = TinyAdapter(MODEL, seed=seed).write(folder / "adapter.gguf")
    for path in (paths := [*write_parts(model, folder, [5]), adapter]):
        os.utime(path, (1e9, 1e9))
    return paths


@pytest.fixture
def files(tmp_path):
    return write_files(tmp_path / "served", MODEL, seed=1)


@pytest.fixture
def others(tmp_path):
    return write_files(tmp_path / "others", OTHER, seed=2)


@pytest.fixture
def server(files):
    with serving(files[0], "--lora_path", files[2]) as running:
        yield running


def answer(server):
    return text_of(server.answer("/v1/completions", **COMPLETION))


def kill_worker(server):
    os.kill(pid := server.health()["pid"], signal.SIGKILL)
    return pid


def replies_around(server, change):
    """The body of a stream and the text of a whole reply, both under way at the change."""

    def stream():
        with server.stream("/v1/completions", **COMPLETION) as response:
            return response.read().decode()

    with ThreadPoolExecutor(2) as clients, server.holding(steps=10):
        streamed = clients.submit(stream)
        server.hooks.wait_until_held()
        whole = clients.submit(answer, server)
        eventually(lambda: server.health()["tasks"] == 2)
        change()
    return streamed.result(), whole.result()


@pytest.mark.parametrize(
    "how", ["overwritten", "later part replaced", "adapter replaced", "replaced as a worker starts"]
)
def test_no_reply_is_made_of_two_models(server, files, others, how):
    def change():
        if how == "overwritten":
            files[0].write_bytes(others[0].read_bytes())
        elif how == "replaced as a worker starts":
            lost = kill_worker(server)
            eventually(lambda: set(server.workers()) - {lost})
            others[0].replace(files[0])
        else:
            index = 1 if how == "later part replaced" else 2
            others[index].replace(files[index])
            kill_worker(server)

    before = answer(server)
    streamed, whole = replies_around(server, change)
    assert "changed during the reply: ask again" in streamed
    assert whole == answer(server) != before
    assert server.http.get("/health").json()["status"] == "ok"


def test_a_new_time_on_the_same_bytes_breaks_no_stream(server, files):
    def change():
        for path in files:
            path.touch()
        kill_worker(server)

    before = answer(server)
    streamed, whole = replies_around(server, change)
    assert '"error"' not in streamed
    assert streamed.rstrip().endswith("[DONE]")
    assert whole == before
