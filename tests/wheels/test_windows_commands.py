"""The command line and the store, where Windows differs from Unix."""

import subprocess

import pytest
from distributions import AWKWARD_NAME

from support.hf_models import make_llama_folder
from support.hub_server import stand_in_hub
from support.wine import windows_path
from surefoot.store import convert_model

pytestmark = pytest.mark.full


@pytest.fixture
def program(windows_python):
    return windows_python.with_name("surefoot.exe")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return make_llama_folder(tmp_path_factory.mktemp("checkpoint") / AWKWARD_NAME)


def test_any_script_survives_the_pipes(wine, program, real_model):
    prompt = "привет, 你好, привет, 你好, привет, 你好, привет,\r\n".encode()
    done = wine.run(program, "run", real_model, "--raw", "--temp=0", "-n", 6, input=prompt)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(" 你好")


def test_a_reader_that_leaves_is_no_error(wine, windows_python, tiny_path):
    """The pipe must be one that Windows made."""
    source = """
import subprocess, sys
command = [sys.executable, "-m", "surefoot", "run", sys.argv[1], "Hello", "--no-stdin", "-n", "20"]
with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
    child.stdout.close()
    print(child.stderr.read(), child.wait())
"""
    assert wine.run(windows_python, "-c", source, tiny_path).stdout == "b'' 141\n"


def test_the_null_device_is_no_terminal_to_chat_on(wine, program, tiny_path):
    command = wine.command(program, "run", tiny_path)
    done = subprocess.run(
        command, env=wine.environment(), stdin=subprocess.DEVNULL, capture_output=True
    )
    assert done.returncode == 1
    assert b"The prompt is empty" in done.stderr


def test_a_download_is_converted_as_on_unix(wine, program, checkpoint, tmp_path):
    with stand_in_hub(tmp_path) as hub:
        hub.publish("owner/tiny", checkpoint)
        expected = convert_model("owner/tiny", progress=False).read_bytes()
        cache = tmp_path / AWKWARD_NAME
        caches = {"SUREFOOT_CACHE": cache / "ours", "HF_HUB_CACHE": cache / "hub"}
        done = wine.run(program, "convert", "owner/tiny", env=caches)
        assert done.returncode == 0, done.stderr
        [converted] = cache.glob("ours/*/converted/*")
        assert done.stdout == f"{windows_path(converted)}\n"
        assert converted.read_bytes() == expected

        hub.reachable = False
        again = wine.run(program, "run", "owner/tiny", "Hello", "-n", 2, env=caches)
        assert again.returncode == 0, again.stderr


def test_converting_over_a_loaded_model(wine, windows_python, checkpoint, tmp_path):
    source = """
import sys, surefoot
from surefoot.store import convert_model
checkpoint, output = sys.argv[1:]
with surefoot.Llama(convert_model(checkpoint, output)) as llm, open(output, "rb"):
    convert_model(checkpoint, output)
    try:
        convert_model(checkpoint, output, weight_format="f32")
    except surefoot.errors.StorageError as error:
        print(error)
    llm("Hello", max_tokens=2)
convert_model(checkpoint, output, weight_format="f32")
"""
    done = wine.run(windows_python, "-c", source, checkpoint, tmp_path / "model.gguf")
    assert done.returncode == 0, done.stderr
    assert "a program has it open" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["model.gguf"]
