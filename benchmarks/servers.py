"""Starts either side's server on a free local port, and posts to it."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

_HOST = "127.0.0.1"
# The peer's defaults would keep every token's logits, and let each request end the one before.
_PEER_AT_ITS_BEST = {"logits_all": False, "interrupt_requests": False}


def as_flags(options: Mapping[str, object]) -> list[str]:
    """From keywords of `Llama`."""
    flags = []
    for name, value in options.items():
        if (name, value) == ("speculate", False):
            flags.append("--no-speculate")
        else:
            flags += [f"--{name}", json.dumps(value) if isinstance(value, bool) else str(value)]
    return flags


@contextmanager
def serving(
    python: str, package: str, model: str | Path, options: Mapping[str, object]
) -> Iterator[int]:
    """Gives the port."""
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    flags = as_flags({"model": model, **_PEER_AT_ITS_BEST, **options})
    command = [python, "-m", f"{package}.server", *flags]
    variables = os.environ | {"HOST": _HOST, "PORT": str(port)}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        try:
            while not _is_listening(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{package}.server did not start:\n{log.read()}")
                time.sleep(0.05)
            yield port
        finally:
            process.terminate()
            process.wait()


def post(port: int, route: str, body: Mapping[str, object], last: str = "") -> dict[str, object]:
    """The answer, or a stream's last chunk. With `last`, its last that has that text."""
    with closing(http.client.HTTPConnection(_HOST, port)) as connection:
        connection.request("POST", route, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        data = response.read()
    if response.status != http.client.OK:
        sys.exit(f"{route} gave {response.status}: {data.decode()}")
    if body.get("stream"):
        lines = (line.removeprefix(b"data: ") for line in reversed(data.splitlines()))
        data = next(line for line in lines if line.startswith(b"{") and last.encode() in line)
    return json.loads(data)


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((_HOST, port)) == 0
