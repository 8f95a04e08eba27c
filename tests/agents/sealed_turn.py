"""Runs an agent's program against a scripted model, where there is no network but loopback.

`run` starts this file in a new network namespace. There it starts the server, a relay in front of
it, and the program. The relay gives the model its next script, and records each exchange.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from server_process import TIMEOUT_SECONDS, serving

from support.parts import TESTS

# The manual's, so that its settings are used as they are. Nothing else listens in the namespace.
ADDRESS = ("127.0.0.1", 8000)
_SEALED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


def run(folder, model, command, scripts, variables):
    """The program starts in `folder`/project, with `folder`/home. Gives its output and requests."""
    if not all(map(shutil.which, ["unshare", "ip"])):
        pytest.skip("The agents run only in a network namespace, which needs unshare and ip")
    if (probe := subprocess.run([*_SEALED, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"The agents run only in a network namespace: {probe.stderr.strip()}")
    (folder / "temporary").mkdir()
    search = os.pathsep.join([os.path.dirname(shutil.which("node")), "/usr/bin", "/bin"])
    own = {"HOME": folder / "home", "TMPDIR": folder / "temporary", "PATH": search}
    plan = {"model": model, "command": command, "scripts": scripts, "variables": own | variables}
    (folder / "plan.json").write_text(json.dumps(plan, default=str))
    imports = [str(TESTS), str(TESTS / "server"), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, imports))}
    subprocess.run([*_SEALED, sys.executable, __file__, folder], env=environment, check=True)
    record = json.loads((folder / "record.json").read_text())
    return record["output"], record["exchanges"]


def _relay(server, scripts, exchanges):
    class Relay(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with server.hooks.set("script", scripts[0] if scripts else "Off the script"):
                answer = server.http.request(
                    self.command, self.path, content=body, headers=dict(self.headers)
                )
            del scripts[: answer.is_success]
            exchanges.append({
                "route": f"{self.command} {self.path}",
                "body": json.loads(body or "null"),
                "status": answer.status_code,
                "answer": answer.text,
            })  # fmt: skip
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = forward

    return HTTPServer(ADDRESS, Relay)


def _main(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    plan, exchanges = json.loads((folder / "plan.json").read_text()), []
    with (
        serving(plan["model"], "--model_alias", "local") as server,
        _relay(server, plan["scripts"], exchanges) as relay,
    ):
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        done = subprocess.run(
            plan["command"],
            cwd=folder / "project",
            env=plan["variables"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=2 * TIMEOUT_SECONDS,
        )
        relay.shutdown()
    (folder / "record.json").write_text(json.dumps({"output": done.stdout, "exchanges": exchanges}))
    sys.exit(done.returncode)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
