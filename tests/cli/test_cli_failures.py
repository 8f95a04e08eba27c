"""Whatever goes wrong ends in one line, or in none."""

import os
import signal
import subprocess
import sys

import pytest
from cli_models import with_rows_set
from cli_process import TIMEOUT_SECONDS, start, surefoot

from surefoot.cli.parser import UsageError, parse_arguments

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.mark.parametrize("command", ["run", "convert", "inspect", "bench"])
def test_a_missing_model(command, tmp_path):
    error = surefoot(command, tmp_path / "no\nsuch\x1b[2J.gguf", stdin=b"Hello").error
    assert "does not exist" in error
    assert r"no\nsuch\x1b[2J.gguf" in error


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda data: data[:-1000], "cut off"), (lambda _: b"<html>Not found</html>" * 9, "GGUF")],
    ids=["cut off", "not GGUF"],
)
def test_a_damaged_file(cli_model, tmp_path, damage, cause):
    (path := tmp_path / "model.gguf").write_bytes(damage(cli_model.read_bytes()))
    error = surefoot("run", path, "Hello", "--device", "cpu").error
    assert cause in error.partition(str(path))[2]


def test_non_finite_logits(cli_model, tmp_path):
    path = with_rows_set(cli_model, tmp_path / "m.gguf", "output.weight", slice(9), float("nan"))
    assert "NaN" in surefoot("run", path, "Hello", "--device", "cpu").error


def test_a_prompt_over_the_context(cli_model):
    error = surefoot("run", cli_model, "1 2 3 " * 100, "-c", 256, "--device", "cpu").error
    assert "exceed context window of 256" in error
    assert "larger --ctx-size" in error


def test_an_unknown_chat_format(cli_model):
    error = surefoot("run", cli_model, "Hello", "--chat-format", "nope", "--device", "cpu").error
    assert "'nope' is not supported" in error


@pytest.mark.parametrize(
    "line",
    [
        "run m --temperature nan",
        "run m --temperature=-1",
        "run m --top-p 1.5",
        "run m --top-k many",
        "run m --repeat-penalty 0",
        "run m --presence-penalty 1e99",
        "run m --max-tokens 0",
        "run m --threads 99999",
        "run m --device tpu",
        "run m --stop=",
        "run m --chat-format=",
        "run m --system=K\udce4se",
        "run m --stop=\udce4",
        "batch m --ray= in out",
        "run m --temperatur 1",
        "run m --raw --chat-format chatml",
        "convert m --format q9",
        "bench m --runs 0",
    ],
)
def test_a_nonsense_flag_is_named(line):
    with pytest.raises(UsageError, match=line.split()[2].partition("=")[0]):
        parse_arguments(line.split())


def test_a_prompt_in_another_encoding():
    with pytest.raises(UsageError, match="PROMPT: the byte 0xe4 is not"):
        parse_arguments(["run", "m", "K\udce4se"])


def test_a_nonsense_flag_is_reported_before_the_model_is_sought():
    result = surefoot("run", "missing.gguf", "--top-p", 7)
    assert "--top-p: expected a number from 0 to 1, not '7'" in result.error
    assert result.status == 2


def test_an_unknown_command_and_a_missing_operand():
    assert "'fly'" in surefoot("fly").error
    assert "required: MODEL (" in surefoot("run").error


@posix_only
def test_ctrl_c_exits_with_130(cli_model):
    with start("run", cli_model, "Hello", "--no-stdin", "--device", "cpu") as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=TIMEOUT_SECONDS)[1] == b""
        assert process.returncode == 130


@posix_only
def test_a_closed_pipe_ends_the_reply_quietly(cli_model):
    with start("run", cli_model, "Hello", "--no-stdin", "--device", "cpu") as process:
        assert process.stdout.read(1)
        process.stdout.close()
        assert process.wait(TIMEOUT_SECONDS) == 141
        assert process.stderr.read() == b""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk(cli_model):
    with open("/dev/full", "w") as full, start("inspect", cli_model, stdout=full) as process:
        assert process.stderr.read() == b"surefoot: error: No space left on device\n"
        assert process.wait(TIMEOUT_SECONDS) == 1


@posix_only
def test_closed_standard_streams_do_no_harm(cli_model):
    words = ["run", cli_model, "Hello", "-n", 4]
    with start(*words, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.closerange(0, 2)) as run:
        assert b"generation: 4 tokens" in run.stderr.read()
        assert run.wait(TIMEOUT_SECONDS) == 0
