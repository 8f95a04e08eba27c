"""Runs the server as a user would, on a free loopback port, and looks at it from outside."""

import functools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import ollama
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.replies import VISIBLE

COMMAND = [sys.executable, "-m", "surefoot"]
# Only a hang takes this long.
TIMEOUT_SECONDS = 180

# For the server, and for each worker of a tiny model, whatever they are sent.
MOST_MEMORY = 250_000_000

# JSON has no infinity.
BIAS = {str(token): -1000 for token in VISIBLE}
HI = [{"role": "user", "content": "Hi"}]


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never came true"
        time.sleep(0.02)
    return result


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def peak_memory(pid):
    """The most that the process has had resident, in bytes."""
    if sys.platform == "win32":
        return psutil.Process(pid).memory_info().peak_wset
    if sys.platform != "linux":
        pytest.skip("This system does not tell another process's peak memory")
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def raw_request(path, **body):
    text = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n"
    return (head + text).encode()


def events(response):
    """The objects of an OpenAI stream, which must end in [DONE]."""
    *lines, last = [line.removeprefix("data: ") for line in response.iter_lines() if line]
    assert last == "[DONE]"
    return [json.loads(line) for line in lines if not line.startswith(":")]


class Hooks:
    """See worker_hooks/sitecustomize.py."""

    def __init__(self, folder):
        self.folder = folder

    @property
    def variables(self):
        search = [str(Path(__file__).with_name("worker_hooks")), os.environ.get("PYTHONPATH")]
        path = os.pathsep.join(filter(None, search))
        return {"SERVER_TEST_HOOKS": str(self.folder), "PYTHONPATH": path}

    @contextmanager
    def set(self, name, value=""):
        (draft := self.folder / "draft").write_text(str(value), "utf-8")
        for mark in self.folder.glob("held-*"):
            mark.unlink()
        try:
            yield draft.replace(self.folder / name)
        finally:
            (self.folder / name).unlink()

    def count(self, name):
        """The lines that workers have added to that file."""
        return len((self.folder / name).read_text("utf-8").splitlines())

    def wait_until_held(self, count=1):
        eventually(lambda: len(list(self.folder.glob("held-*"))) == count)


class Server:
    def __init__(self, process, log, hooks, key):
        self.process, self.hooks, self._log, self._key = process, hooks, log, key
        eventually(lambda: "Listening on" in self.log or process.poll() is not None)
        assert process.poll() is None, self.log
        self.url = re.search(r"Listening on (\S+)", self.log)[1]
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # Plain HTTP needs no certificates, which are slow to load.
        options = {"timeout": TIMEOUT_SECONDS, "trust_env": False, "verify": False}
        self.http = httpx.Client(base_url=self.url, headers=headers, **options)
        self.address = (self.http.base_url.host, self.http.base_url.port)
        self.ollama = ollama.Client(self.url, headers=headers, **options)
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0, timeout=TIMEOUT_SECONDS
        )

    @functools.cached_property
    def anthropic(self):
        """It refuses a reply that does not fit its types."""
        import anthropic

        return anthropic.Anthropic(
            base_url=self.url,
            api_key=self._key or "none",
            max_retries=0,
            timeout=TIMEOUT_SECONDS,
            default_headers={"Connection": "close"},  # So that it holds nothing to release.
            _strict_response_validation=True,
        )

    @property
    def log(self):
        return self._log.read_text("utf-8")

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def answer(self, path, **body):
        response = self.post(path, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def stream(self, path, **body):
        return self.http.stream("POST", path, json=body | {"stream": True})

    def connect(self):
        return socket.create_connection(self.address, TIMEOUT_SECONDS)

    def sent(self, path, **body):
        """A socket with a request on it, of whose answer nothing has been read."""
        client = self.connect()
        client.sendall(raw_request(path, **body))
        return client

    def health(self, name=None):
        """Of the named model, or the first."""
        models = self.http.get("/health").json()["models"]
        return next(model for model in models if name in (None, model["name"]))

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"surefoot_{name}" and labels.items() <= sample.labels.items()
        )

    def holding(self, steps=0, name=None):
        """In the block, the model's present worker stops after so many more steps."""
        return self.hooks.set(f"hold-{self.health(name)['pid']}", steps)

    def workers(self):
        return [child.pid for child in psutil.Process(self.process.pid).children()]

    def peak_memory(self):
        """Of the server and then each living worker, since they started."""
        return [peak_memory(pid) for pid in (self.process.pid, *self.workers())]


@contextmanager
def serving(
    *words, command=(*COMMAND, "serve"), hooks=(), key=None, port=("--port", 0), **variables
):
    with tempfile.TemporaryDirectory() as name, (log := Path(name, "log")).open("wb") as output:
        steering = Hooks(Path(name))
        own_cache = {"SUREFOOT_CACHE": str(Path(name, "cache"))}  # Without this machine's models.
        for hook in hooks:
            Path(name, hook).touch()
        process = subprocess.Popen(
            [*map(str, [*command, *words, *port])],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=own_cache | os.environ | {"N_THREADS": "1"} | steering.variables | variables,
        )
        try:
            server = Server(process, log, steering, key)
            with server.http, server.ollama, server.openai:
                yield server
        finally:
            process.kill()
            process.wait()
            print(text := log.read_text("utf-8"))
        assert "Traceback" not in text


def failure_of(*words, **variables):
    """The one line of a server that must not start."""
    done = subprocess.run(
        [*COMMAND, "serve", "--port", "0", *map(str, words)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert done.returncode in (1, 2), done.stderr
    assert "Traceback" not in done.stderr
    last = done.stderr.splitlines()[-1]
    assert last.startswith("surefoot: error: ")
    return last
