"""What a client or a model says stays text in the log."""

import logging
import subprocess
import sys

from server_process import serving

from support.tiny_gguf import SMALL, TinyModel
from surefoot.server.refusals import RefusalError

NASTY = "\x1b[2J\x9b\u202e\nFORGED"
SPELLED = r"\x1b[2J\x9b\u202e\nFORGED"
FORWARDED = {"X-Forwarded-For": b"far\x1b[2J\x9b"}


def is_plain(log):
    return log.replace("\n", "").isprintable() and "\nFORGED" not in log


def test_no_proxy_is_trusted_unless_named(server):
    assert server.http.get("/%1b%5b2J%0aFORGED", headers=FORWARDED).status_code == 404
    assert "127.0.0.1:" in server.log.splitlines()[-1]
    assert is_plain(server.log)


def test_headers_names_and_a_workers_warnings(tmp_path):
    path = TinyModel("F32", SMALL).write(tmp_path / "model.gguf")
    flags = ["--model_alias", NASTY, "--trusted_proxies", "127.0.0.0/8", "--log_level", "DEBUG"]
    with serving(path, *flags, "--n_ctx", 4 * SMALL.context_length + 256) as server:
        assert server.http.get("/", headers=FORWARDED).is_success
        assert r"far\x1b[2J\x9b" in server.log
        assert f"INFO {SPELLED}: loaded by process" in server.log
        assert f"WARNING {SPELLED}: n_ctx=" in server.log
        assert f"INFO {SPELLED}: Loaded" in server.log, "The worker has the level too"
        assert is_plain(server.log)


def test_a_traceback_under_a_programs_own_handler(caplog):
    with caplog.at_level(logging.ERROR):
        RefusalError.of(RuntimeError(NASTY))
    assert r"RuntimeError: \x1b[2J" in caplog.text
    assert is_plain(caplog.text)


def test_a_level_hides_what_is_below_it():
    program = """
import logging
from surefoot.server.log import logger, start_logging
start_logging("error")
for each in (logger, logging.getLogger("uvicorn.access"), logging.getLogger("other")):
    each.warning("hidden")
    each.error("shown")"""
    log = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert [line.split()[-1] for line in log.splitlines()] == ["shown"] * 3
