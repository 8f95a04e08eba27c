"""Damaged sources, and conversions that cannot finish."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from store_checks import raises_one_line

from support.hf_models import make_llama_folder
from surefoot.convert.safetensors import StoredTensor
from surefoot.errors import ModelFileError, StorageError
from surefoot.store import convert_model
from surefoot.util.atomic import atomic_write

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture(autouse=True)
def converted(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "v1" / "converted"


@pytest.fixture
def folder(tmp_path):
    return make_llama_folder(tmp_path / "tiny", tokenizer="spm")


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("model.safetensors", LFS_POINTER, "git lfs pull"),
        ("model.safetensors", b"<!DOCTYPE html><html></html>", "not a safetensors file"),
        ("model.safetensors", b"\x02\0\0\0\0\0\0\0[]", "damaged"),
        ("tokenizer.model", LFS_POINTER, "git lfs pull"),
        ("tokenizer.model", b"<!DOCTYPE html><html></html>", "damaged"),
        ("tokenizer.json", LFS_POINTER, "git lfs pull"),
        ("tokenizer.json", b'{"model": {"merges": 3}}', "damaged"),
        ("config.json", b'{"model_type": ', "not valid JSON"),
        ("config.json", b"[]", "JSON object"),
        ("tokenizer_config.json", rb'{"chat_template": "\ud800"}', "not valid JSON"),
        ("tokenizer_config.json", b'{"chat_template": [3]}', "damaged"),
        ("chat_template.jinja", b"\xff", "UTF-8"),
    ],
)
def test_damaged_files(folder, name, content, phrase):
    (folder / "chat_template.jinja").unlink()  # It would hide tokenizer_config.json's template.
    (folder / name).write_bytes(content)
    with raises_one_line(ModelFileError, name, phrase):
        convert_model(folder)


def test_cut_off_files(folder):
    for name, phrase in [("model.safetensors", "cut off"), ("tokenizer.model", "damaged")]:
        content = (folder / name).read_bytes()
        for size in (0, 5, 100, len(content) // 2, len(content) - 1):
            (folder / name).write_bytes(content[:size])
            with raises_one_line(ModelFileError, name, phrase):
                convert_model(folder)


def test_a_tensor_whose_size_contradicts_its_shape(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes().replace(b'"F32"', b'"F16"', 1))
    with raises_one_line(ModelFileError, "contradicts its shape"):
        convert_model(folder)


def test_an_interruption_leaves_the_old_output(folder, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    output = convert_model(folder, tmp_path / "out" / "tiny.gguf", progress=False)
    content = output.read_bytes()
    monkeypatch.setattr(StoredTensor, "read_rows", interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert_model(folder, output, weight_format="f16", progress=False)
    assert list(output.parent.iterdir()) == [output]
    assert output.read_bytes() == content


@pytest.mark.parametrize("room", [1000, 50_000])  # The header, or the weights, do not fit.
def test_running_out_of_room_leaves_nothing(folder, converted, room):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with raises_one_line(StorageError, "File too large", "free some space"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            convert_model(folder, progress=False)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(converted.iterdir()) == []


def test_an_unwritable_cache(folder, tmp_path):
    (tmp_path / "cache").touch()
    with raises_one_line(StorageError, "Cannot write", "SUREFOOT_CACHE"):
        convert_model(folder, progress=False)


def test_concurrent_conversions_leave_one_good_file(folder, converted, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: convert_model(folder, progress=False), range(4)))
    assert list(converted.iterdir()) == [path]
    alone = convert_model(folder, tmp_path / "alone.gguf", progress=False)
    assert path.read_bytes() == alone.read_bytes()


def test_a_dead_writers_draft_is_swept_and_a_live_ones_kept(folder, converted):
    script = (
        "import os, pathlib, sys; from surefoot.util.atomic import atomic_write\n"
        "with atomic_write(pathlib.Path(sys.argv[1])) as draft:\n"
        "    draft.write_text('half'); os._exit(0)"
    )
    with atomic_write(converted / "live") as draft:
        draft.write_text("half")
        subprocess.run([sys.executable, "-c", script, converted / "dead"], check=True)
        assert len(list(converted.iterdir())) == 2
        path = convert_model(folder, progress=False)
    assert set(converted.iterdir()) == {path, converted / "live"}
