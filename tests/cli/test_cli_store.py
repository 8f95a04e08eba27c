"""Converting and downloading from the command line."""

import json
import re
from pathlib import Path

import gguf
import pytest
from cli_models import GREEDY, as_printed, chat_reply
from cli_process import surefoot

from support.hub_server import stand_in_hub


@pytest.fixture
def hub(tmp_path):
    with stand_in_hub(tmp_path) as hub:
        yield hub


def test_convert_prints_the_path(cli_folder, tmp_path):
    output = tmp_path / "Käse.gguf"
    result = surefoot("convert", cli_folder, "-o", output, "--format", "Q4_0", "-q")
    assert (result.output, result.stderr) == (f"{output}\n", "")
    assert "Q4_0" in {tensor.tensor_type.name for tensor in gguf.GGUFReader(output).tensors}


def test_convert_refuses_a_revision_of_a_folder(cli_folder, tmp_path):
    result = surefoot("convert", cli_folder, "-o", tmp_path / "a.gguf", "--revision", "new", "-q")
    assert re.search(r"--revision cannot apply.* not a repository", result.error)


def test_convert_does_not_overwrite_its_source(cli_folder):
    config = (cli_folder / "config.json").read_bytes()
    assert "source file" in surefoot("convert", cli_folder, "-o", cli_folder / "config.json").error
    assert (cli_folder / "config.json").read_bytes() == config


def test_progress_in_a_log_is_plain_lines_and_the_result_is_reused(hub, cli_folder, tmp_path):
    hub.publish("owner/tiny", cli_folder)
    result = surefoot("convert", "owner/tiny", "--format", "f16", TERM="xterm", FORCE_COLOR="1")
    path = Path(result.output.removesuffix("\n"))
    assert path.is_relative_to(tmp_path / "surefoot-cache")
    assert re.fullmatch(r"([\w. ]+: \d+%\n)+", result.stderr), result.stderr
    assert "model.safetensors: 100%\n" in result.stderr
    assert result.stderr.endswith("Converting to F16: 100%\n")

    hub.reachable = False
    again = surefoot("inspect", "owner/tiny", "--format", "f16", "--json")
    assert (json.loads(again.output)["path"], again.stderr) == (str(path), "")


def test_file_and_revision_pick_the_model(hub, cli_model, cli_llm):
    hub.publish("owner/tiny", {"b.gguf": b"broken"})
    hub.publish("owner/tiny", {"a.gguf": b"broken", "b.gguf": cli_model.read_bytes()}, branch="new")
    flags = ["--file", "b*", "--revision", "new", "--quiet", *GREEDY]
    result = surefoot("run", "owner/tiny", "Hello", *flags)
    assert result.output == as_printed(chat_reply(cli_llm, "Hello"))
    assert "%" not in result.stderr


def test_a_repository_that_does_not_exist(hub):
    assert "no repository owner/nothing" in surefoot("run", "owner/nothing", "Hello").error
