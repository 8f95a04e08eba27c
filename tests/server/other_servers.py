"""The programs that Surefoot stands in for, as `scripts/test --full server` installs them."""

import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from server_process import TIMEOUT_SECONDS, eventually

from support.shared_data import REPOSITORY


def installed(package, program):
    if not (path := REPOSITORY / "build" / "tools" / package / "bin" / program).exists():
        pytest.skip(f"{program} is not installed: run scripts/test --full server")
    return path


def ollama_command(server, home, *words, fails=False):
    """What it prints, and if it `fails`, its complaint."""
    done = subprocess.run(
        [installed("ollama", "ollama"), *map(str, words)],
        env={"OLLAMA_HOST": server.url, "HOME": str(home)},
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
    )
    assert bool(done.returncode) == fails, done.stderr
    return done.stderr if fails else done.stdout


@contextmanager
def llama_server(*words):
    """Gives a client of it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        installed("llama.cpp", "llama-server"),
        *words,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    with tempfile.TemporaryDirectory() as home, (log := Path(home, "log")).open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env={"HOME": home}
        )
        try:
            eventually(lambda: b"is listening" in log.read_bytes() or process.poll() is not None)
            assert process.poll() is None, log.read_text(errors="replace")
            options = {"timeout": TIMEOUT_SECONDS, "trust_env": False}
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client:
                yield client
        finally:
            process.kill()
            process.wait()
