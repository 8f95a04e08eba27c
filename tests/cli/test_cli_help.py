"""`--help` and `--version`."""

import re

import pytest
from cli_process import surefoot

from surefoot import __version__
from surefoot.cli.commands import COMMANDS


def test_version():
    assert surefoot("--version").output == f"surefoot {__version__}\n"


def test_help_lists_the_commands_without_the_engine_or_slow_imports(tmp_path):
    result = surefoot(SUREFOOT_LIB_PATH=str(tmp_path / "missing"), PYTHONPROFILEIMPORTTIME="1")
    assert all(f"    {name} " in result.output for name in COMMANDS)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "argparse" in imported
    assert not imported & {"gguf", "huggingface_hub", "jinja2", "readline", "rich"}
    assert not imported & {"asyncio", "diskcache", "fastapi", "llguidance", "pydantic", "ray"}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(command):
    text = surefoot(command, "--help").output
    assert re.match(rf"usage: surefoot {command} \[options\] \[?MODEL", text)
    assert f"\n  surefoot {command} " in text
