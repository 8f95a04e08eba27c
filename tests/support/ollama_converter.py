"""Converts a checkpoint with the real Ollama, which keeps a tower inside the model's file."""

import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.shared_data import REPOSITORY

PROGRAM = REPOSITORY / "build" / "tools" / "ollama" / "bin" / "ollama"
_TIMEOUT_SECONDS = 120


def convert(checkpoint: Path, destination: Path) -> None:
    if not PROGRAM.exists():
        pytest.skip("ollama is not installed: run scripts/test --full vision")
    with tempfile.TemporaryDirectory() as name, _serving(home := Path(name)) as environment:
        shutil.copytree(checkpoint, home / "checkpoint")
        (home / "Modelfile").write_text("FROM ./checkpoint\n")
        done = subprocess.run(
            [PROGRAM, "create", "tiny"],
            env=environment,
            cwd=home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-1000:]
        [manifest] = home.glob(".ollama/models/manifests/*/library/tiny/latest")
        layers = json.loads(manifest.read_text())["layers"]
        [digest] = (layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
        shutil.copyfile(home / ".ollama/models/blobs" / digest.replace(":", "-"), destination)


@contextlib.contextmanager
def _serving(home: Path) -> Iterator[dict[str, str]]:
    """Only its server converts. That is given a proxy that refuses, so it reaches no other host."""
    with socket.socket() as refusing, (log := home / "log").open("wb") as output:
        refusing.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as free:
            host = "{}:{}".format(*free.getsockname())
        proxy = "http://{}:{}".format(*refusing.getsockname())
        environment = {"HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
        environment |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
        server = subprocess.Popen([PROGRAM, "serve"], stdout=output, stderr=output, env=environment)
        try:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while b"Listening on" not in log.read_bytes():
                assert server.poll() is None, log.read_text(errors="replace")
                assert time.monotonic() < deadline, "Ollama's server did not start"
                time.sleep(0.05)
            yield environment
        finally:
            server.kill()
            server.wait()
