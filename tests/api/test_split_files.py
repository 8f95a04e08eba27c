"""A model in several files runs as it does in one, and a faulty part is named."""

import os
import re
import shutil
from dataclasses import replace

import pytest

from support.decoding import assert_same_bits
from support.hub_server import stand_in_hub
from support.scoring import scores_of
from support.split_gguf import write_parts
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import ModelFileError, ModelNotFoundError

MODEL = TinyModel("Q8_0", SMALL)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return scores_of(MODEL.write(tmp_path_factory.mktemp("whole") / "whole.gguf"))


@pytest.fixture
def parts(tmp_path):
    return write_parts(MODEL, tmp_path, [5, 9])


def assert_refused(path, error, *causes):
    with pytest.raises(error, match=".*".join(map(re.escape, causes))):
        Llama(path, device="cpu")


@pytest.mark.parametrize("use_mmap", [True, False])
@pytest.mark.parametrize("counts", [[5, 9], [0], [1] * 20], ids=["three", "bare first", "many"])
def test_any_part_stands_for_the_model(tmp_path, expected, counts, use_mmap):
    parts = write_parts(MODEL, tmp_path, counts)
    for name in (parts[0], parts[-1], tmp_path):
        assert_same_bits(scores_of(name, use_mmap=use_mmap), expected)


def test_from_the_hub_and_then_offline(parts, tmp_path, expected):
    with stand_in_hub(tmp_path) as hub:
        hub.publish("acme/tiny", {f"Q8_0/{path.name}": path.read_bytes() for path in parts})
        downloaded = Llama.from_pretrained("acme/tiny", "Q8_0/*", device="cpu").model_path
        assert_same_bits(scores_of(downloaded), expected)
        hub.reachable = False
        assert_same_bits(scores_of("acme/tiny:Q8_0"), expected)


@pytest.mark.parametrize(("given", "missing"), [(0, 1), (0, 2), (2, 0), (2, 1)])
def test_a_missing_part(parts, given, missing):
    parts[missing].unlink()
    name = parts[missing].name
    assert_refused(parts[given], ModelNotFoundError, f"part {missing + 1} of 3, {name}, is missing")


def test_a_vocabulary_needs_only_the_first_part(parts):
    parts[1].unlink()
    assert Llama(parts[0], vocab_only=True).tokenize("ab") == [260]


@pytest.mark.parametrize("size", [0, 30, -100])
def test_a_part_that_is_cut_off(parts, size):
    os.truncate(parts[1], size % parts[1].stat().st_size)
    assert_refused(parts[0], ModelFileError, parts[1].name, "download it again")


def test_a_part_under_the_name_of_another(parts):
    shutil.copyfile(parts[2], parts[1])
    assert_refused(parts[0], ModelFileError, parts[1].name, "another part")


@pytest.mark.parametrize(
    ("model", "counts", "cause"),
    [
        (MODEL, [4, 10], "appears twice"),
        (MODEL, [6, 8], "hold 20 tensors, not 21"),
        (TinyModel("Q8_0", replace(SMALL, layers=3)), [5, 9], "another model"),
    ],
    ids=["overlap", "gap", "model"],
)
def test_a_part_of_another_split(parts, tmp_path, model, counts, cause):
    (other := tmp_path / "other").mkdir()
    shutil.copyfile(write_parts(model, other, counts)[1], parts[1])
    assert_refused(parts[0], ModelFileError, cause)


@pytest.mark.parametrize("index", [0, 1])
def test_a_part_that_was_renamed(parts, tmp_path, index):
    renamed = parts[index].rename(tmp_path / "model.gguf")
    assert_refused(renamed, ModelFileError, f"'-0000{index + 1}-of-00003.gguf'", "original names")
