"""`surefoot batch --ray` and Ray Serve, on a cluster that the tests start."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import ollama
import openai
import psutil
import pytest
from batch_files import body_of, check_answers, line_of, run_batch, start_batch, write_lines
from server_process import HI, TIMEOUT_SECONDS, Hooks, eventually, is_gone

from support.replies import text_of

pytestmark = pytest.mark.full


class Cluster(NamedTuple):
    process: subprocess.Popen
    address: str
    hooks: Hooks

    def workers(self):
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [child] if "surefoot.server.worker" in child.cmdline() else []
        return found


@pytest.fixture(scope="module")
def cluster(own_surroundings):
    # The names of Ray's sockets must be short, which those in pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        hooks = Hooks(Path(folder))
        variables = {"HOME": folder, "RAY_TMPDIR": folder, "RAY_USAGE_STATS_ENABLED": "0"}
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Keeps it to loopback on Linux too.
        variables["RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING"] = "0"
        for name, value in (variables | hooks.variables).items():
            patch.setenv(name, value)
        command = [sys.executable, Path(__file__).with_name("ray_cluster.py"), f"{folder}/ray"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield Cluster(process, address, hooks)


def test_a_batch_is_spread_and_outlives_a_replica(cluster, chat_path, library, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", map(line_of, range(300)))
    output = tmp_path / "out.jsonl"
    words = (os.path.relpath(chat_path), source, output, "--ray", cluster.address)
    with start_batch(*words) as process:
        try:
            with cluster.hooks.set("hold", 0):
                cluster.hooks.wait_until_held(count=2)
                lost, kept = cluster.workers()
                lost.parent().kill()
                eventually(lambda: is_gone(lost.pid))
            stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
        finally:
            process.kill()
    assert process.returncode == 0, stderr
    assert "goes on without a replica" in stderr
    check_answers(output, library, 300)
    eventually(lambda: is_gone(kept.pid))


def test_a_batch_resumes_only_with_its_model(cluster, chat_path, tiny_path, library, tmp_path):
    source, output = write_lines(tmp_path / "in.jsonl", [line_of(0)]), tmp_path / "out.jsonl"
    assert run_batch(chat_path, source, output)[0] == 0
    write_lines(source, map(line_of, range(3)))
    status, stderr = run_batch(tiny_path, source, output, "--ray", cluster.address)
    assert status == 1
    assert "by another model" in stderr
    check_answers(output, library, 1)
    assert run_batch(chat_path, source, output, "--ray", cluster.address)[0] == 0
    check_answers(output, library, 3)


def test_a_model_that_no_node_has(cluster, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", [line_of(0)])
    status, stderr = run_batch("/no/model.gguf", source, tmp_path / "out", "--ray", cluster.address)
    assert status == 1
    assert "Model path does not exist: /no/model.gguf" in stderr.splitlines()[-1]


def test_replicas_under_ray_serve(cluster, chat_path, library):
    arguments = {"model": str(chat_path), "model_alias": "chat", "api_key": "key"}
    print(json.dumps(arguments | {"num_replicas": "2"}), file=cluster.process.stdin, flush=True)
    url = f"http://127.0.0.1:{int(cluster.process.stdout.readline())}"
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0)

    def ask(number):
        chunks = client.chat.completions.create(model="chat", stream=True, **body_of(number))
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with ThreadPoolExecutor(24) as threads, cluster.hooks.set("hold", 0):
        answers = threads.map(ask, range(24))
        cluster.hooks.wait_until_held(count=2)

    expected = [text_of(library.create_chat_completion(**body_of(n))) for n in range(24)]
    assert list(answers) == expected

    key = {"Authorization": "Bearer key"}
    assert ollama.Client(url, headers=key).chat("chat", HI, options={"num_predict": 2}).done
    with httpx.Client(base_url=url, headers=key) as http:
        assert http.get("/health").json()["status"] == "ok"
        assert http.get("/health", headers={"Authorization": ""}).status_code == 401
        assert http.get("/health", headers={"Host": "rebound.example"}).status_code == 403
