"""Model files as people really have them. Each runs, or is refused with its cause and cure.

These are cached, in pieces, linked or mistaken for others. test_bad_files.py damages their content.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from model_refusals import FLAGS, in_order, refusal

from support.commands import run_command
from support.hub_server import stand_in_hub
from support.replies import text_of
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, Tensor, TinyModel, write_gguf
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import ModelError, ModelFileError

MODEL = TinyModel("F32", SMALL)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def replies(name):
    """The library's and the command's."""
    with Llama(name, device="cpu") as llm:
        text = text_of(llm("Hello", max_tokens=6, temperature=0))
    return text, run_command("run", name, *FLAGS).output


@pytest.fixture(scope="module")
def expected(tiny_path):
    return replies(tiny_path)


def told(name, *words):
    return refusal(name, ModelError, in_order(*words))


def joined(parts, path):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize("is_split", [False, True])
def test_a_cached_model_that_was_cut_is_told_how_to_go(tmp_path, tiny_path, expected, is_split):
    parts = write_parts(MODEL, tmp_path, [5]) if is_split else [tiny_path]
    with stand_in_hub(tmp_path) as hub:
        hub.publish("acme/tiny", {part.name: part.read_bytes() for part in parts})
        first = Path(Llama("acme/tiny", vocab_only=True).model_path)
        os.truncate(first.with_name(parts[-1].name), 9000)
        with pytest.raises(ModelFileError, match="cut off") as caught:
            Llama("acme/tiny")
        assert_documented("It is cached, so first delete", message := str(caught.value))
        for name in message.partition("first delete ")[2].split(" and "):
            os.unlink(name)
        assert replies("acme/tiny") == expected


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"general.architecture": "clip", "clip.has_vision_encoder": True}, "projector (mmproj)"),
        ({"general.type": "imatrix"}, "importance matrix"),
    ],
)
def test_another_file_of_the_repository(path, metadata, cause):
    write_gguf(path, metadata, {"mm.0.weight": Tensor.of(np.ones((4, 4)))})
    assert_documented("..., not a model", told(path, cause, "name the language model's GGUF"))


def test_an_adapter_as_the_model(path):
    told(TinyAdapter(MODEL).write(path), "LoRA adapter", "name its base model", "lora_path")


def test_a_folder(tmp_path, tiny_path, expected):
    (tmp_path / "README.md").touch()
    told(tmp_path, "holds no model", "a GGUF file", "README.md")
    (tmp_path / "mmproj-F16.gguf").touch()
    shutil.copy(tiny_path, tmp_path)
    assert replies(tmp_path) == expected


@pytest.mark.parametrize("counts", [[5, 9], [0]], ids=["three", "bare first"])
@pytest.mark.parametrize("keeps_name", [False, True])
def test_parts_joined_with_cat(tmp_path, path, expected, counts, keeps_name):
    joined(parts := write_parts(MODEL, tmp_path, counts), path)
    for part in parts:
        part.unlink()
    assert replies(path.rename(parts[0]) if keeps_name else path) == expected


@pytest.mark.parametrize(("order", "fault"), [("01", 3), ("021", 2), ("102", 1)])
def test_parts_joined_wrongly(tmp_path, path, order, fault):
    parts = write_parts(MODEL, tmp_path, [5, 9])
    joined([parts[int(index)] for index in order], path)
    message = told(path, f"joined, but part {fault} of 3", "name the first of the original")
    assert_documented("is missing or out of order", message)


@pytest.mark.parametrize(
    "names", ["m.gguf.part1of2 m.gguf.part2of2", "m.gguf-split-a m.gguf-split-b"]
)
def test_pieces_that_do_need_cat(tmp_path, path, tiny_path, expected, names):
    content, pieces = tiny_path.read_bytes(), [tmp_path / name for name in names.split()]
    for piece, data in zip(pieces, (content[:50_000], content[50_000:]), strict=True):
        piece.write_bytes(data)
        assert_documented("one piece of a file", told(piece, "join all the pieces", "`cat`"))
    assert replies(joined(pieces, path)) == expected


def test_an_upper_case_extension(tmp_path, tiny_path, expected):
    for folder in ("whole", "split"):
        (tmp_path / folder).mkdir()
    whole = Path(shutil.copy(tiny_path, tmp_path / "whole" / "MODEL.GGUF"))
    parts = [
        part.rename(part.with_suffix(".GGUF"))
        for part in write_parts(MODEL, tmp_path / "split", [5])
    ]
    for name in (whole, whole.parent, parts[1], parts[1].parent):
        assert replies(name) == expected


def test_a_name_from_the_home_folder(tiny_path, expected, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tiny_path.parent))
    assert replies(f"~/{tiny_path.name}") == expected


def test_links(tmp_path, path, tiny_path, expected):
    path.symlink_to(tiny_path)
    assert replies(path) == expected

    (folder := tmp_path / "parts").mkdir()
    path.unlink()
    path.symlink_to(write_parts(MODEL, folder, [5])[0].relative_to(tmp_path))
    assert replies(path) == expected

    shutil.rmtree(folder)
    told(path, "a link to parts", "which is gone: link it again")

    path.unlink()
    path.symlink_to(path)
    told(path, "links that form a loop", "link it again")


def test_folders_and_files_that_are_closed_to_the_user(tmp_path, tiny_path):
    modes = {"read-only": (0o555, 0o444), "unreadable": (0o755, 0), "closed": (0, 0o644)}
    paths = [tmp_path / name / "model.gguf" for name in modes]
    for path, (folder_mode, file_mode) in zip(paths, modes.values(), strict=True):
        path.parent.mkdir()
        Path(shutil.copy(tiny_path, path)).chmod(file_mode)
        path.parent.chmod(folder_mode)
    # Root may read anything, until it gives up its capabilities.
    prefix = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if not shutil.which("setpriv") or subprocess.call([*prefix, "test", "-r", paths[1]]) == 0:
        pytest.skip("No file can be kept from this user")
    program = f"""
import sys, surefoot.cli
print([surefoot.cli.main(["run", path, *{FLAGS}]) for path in sys.argv[1:]])"""
    command = [*prefix, sys.executable, "-c", program, *paths]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    for path in paths:
        path.parent.chmod(0o755)
    assert done.stdout.endswith("[0, 1, 1]\n")
    unreadable, closed = re.findall("error: (.*)", done.stderr)
    assert unreadable.endswith("Permission denied. Make it readable to this user")
    assert closed.endswith("closed to this user: get permission, or move the model")
