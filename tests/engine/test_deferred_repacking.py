"""A large model's first pass runs from its file, and later ones repack it."""

import os
import shutil

import pytest

from support.decoding import assert_same_bits, extend, logits_of, open_context, random_tokens
from support.tiny_gguf import Shape, TinyModel
from surefoot.errors import ModelFileError
from surefoot.native.context import Device, Weights

TOKENS = random_tokens(12)
# With its table tied, nothing is read from the file once it is repacked.
SHAPE = Shape(width=256, hidden=8192, layers=1, tied_output=True)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return TinyModel("F32", SHAPE).write(tmp_path_factory.mktemp("large") / "m.gguf")


@pytest.fixture(scope="module")
def expected(original):
    return logits_of(open_context(original, device=Device.CPU, weights=Weights.COPY), TOKENS)


@pytest.fixture
def path(original, tmp_path):
    path = shutil.copyfile(original, tmp_path / "model.gguf")
    os.utime(path, (1e9, 1e9))  # So that a write is told apart, however coarse the clock.
    return path


def deferring(path):
    context = open_context(path, device=Device.CPU, weights=Weights.DEFERRED)
    return context, context.create_sequence()


def overwrite_a_weight(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\x01\x02\x03\x3f")


def test_the_bits_are_the_same_and_the_file_is_let_go(path, expected):
    context, sequence = deferring(path)
    assert_same_bits(extend(context, sequence, TOKENS[:-1], chunk=1), expected[:-1])
    os.truncate(path, 0)
    assert_same_bits(extend(context, sequence, TOKENS[-1:]), expected[-1:])


@pytest.mark.parametrize("passes", [0, 1])
def test_weights_from_a_changed_file_are_never_used(path, passes):
    context, sequence = deferring(path)
    for token in TOKENS[:passes]:
        extend(context, sequence, [token])
    overwrite_a_weight(path)
    for token in TOKENS:  # Past the end of the repacking.
        with pytest.raises(ModelFileError, match="overwritten while in use"):
            extend(context, sequence, [token])


def test_a_small_hole_still_fails_the_load(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2 + 500)
        file.write(bytes(20_000))
    with pytest.raises(ModelFileError, match="has zeros in place of weights"):
        deferring(path)
