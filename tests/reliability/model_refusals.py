"""What the library and the command say of a model that they cannot run.

The command is called in this process. tests/cli holds that a process of its own prints the same.
"""

import re

import pytest

from support.commands import run_command
from surefoot import Llama

FLAGS = ["Hello", "--raw", "--no-stdin", "--quiet", "--temp", "0", "-n", "6", "--device", "cpu"]


def library_refusal(name, error, cause, *, model=None, **options):
    """One line, with the name and then the pattern `cause`. `model` is loaded, if it is given."""
    with pytest.raises(error, match=f"{re.escape(str(name))}.*{cause}") as caught:
        Llama(model or name, device="cpu", **options)
    assert "\n" not in str(caught.value)
    assert isinstance(caught.value, ValueError)  # What callers of llama-cpp-python catch.
    return str(caught.value)


def refusal(name, error, cause):
    """As `library_refusal`, and the command says the same."""
    message = library_refusal(name, error, cause)
    assert run_command("run", name, *FLAGS).error == message.replace(" lora_path", " --lora")
    return message


def in_order(*words):
    return ".*".join(map(re.escape, words))
