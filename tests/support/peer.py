"""Runs llama-cpp-python and llama-quantize, which live outside the test environment."""

import inspect
import os
import pickle
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

_MAIN = """
import pickle, sys
from llama_cpp import Llama
arguments = pickle.load(sys.stdin.buffer)
with open(sys.argv[1], "wb") as result:
    pickle.dump({name}(Llama, *arguments), result)
"""


def in_peer(function: Callable[..., Any], *arguments: object) -> Any:
    """Gives `function(llama_cpp.Llama, *arguments)`. The function can use no global names."""
    program = inspect.getsource(function) + _MAIN.format(name=function.__name__)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        _run([_tool("SUREFOOT_PEER_PYTHON"), "-I", "-c", program, result], pickle.dumps(arguments))
        return pickle.loads(result.read_bytes())


def quantize(source: Path, destination: Path, mix: str, *options: str) -> Path:
    _run([_tool("SUREFOOT_LLAMA_QUANTIZE"), *options, source, destination, mix])
    return destination


def _tool(variable: str) -> str:
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def _run(command: list[Any], input: bytes = b"") -> None:
    finished = subprocess.run(command, input=input, capture_output=True)
    assert finished.returncode == 0, finished.stderr.decode(errors="replace")[-2000:]
