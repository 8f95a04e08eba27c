"""A file whose content cannot be run gets a typed error that names the file and the cause.

test_holes.py has the files with zeros in place of weights.
"""

import gzip
import os
import re
import struct
import warnings
from collections import Counter
from dataclasses import replace

import gguf
import numpy as np
import pytest
from model_refusals import FLAGS, in_order, library_refusal, refusal

from support.commands import run_command
from support.decoding import assert_same_bits
from support.tiny_gguf import SMALL, Tensor, TinyModel
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import (
    InternalError,
    ModelFileError,
    ModelNotFoundError,
    NumericError,
    SurefootError,
    SurefootWarning,
    UnsupportedModelError,
)

UP = "blk.1.ffn_up.weight"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.gguf"


def test_a_missing_file(path):
    with pytest.raises(
        ModelNotFoundError, match=f"^Model path does not exist: {re.escape(str(path))}"
    ):
        Llama(path, device="cpu")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="It needs named pipes")
def test_a_pipe_is_not_waited_for(path):
    os.mkfifo(path)
    refusal(path, ModelFileError, "not a regular file")


def header(version, tensors, keys):
    return struct.pack("<4sIQQ", b"GGUF", version, tensors, keys)


NOT_MODELS = {
    "empty": (b"", "empty", "download it again"),
    "Git LFS": (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer", "git lfs pull"),
    "HTML": (b"<!DOCTYPE html>\n<html>", "web page", "download the raw file"),
    "HTML after blanks": (b"\xef\xbb\xbf\r\n  <html>404", "web page", "download the raw file"),
    "a plain error": (b"Invalid username or password.", "'Invalid username or", "your login"),
    "a JSON error": (b'{"error":"Entry not found"}\n', "Entry not found", "check the address"),
    "only reserved": (bytes(5000), "unfinished download", "download it again"),
    "GGML": (b"lmgg\0\x7d\0\0", "old GGML format", "download a GGUF version"),
    "GGJT": (b"tjgg\x03\0\0\0", "old GGML format", "download a GGUF version"),
    "PyTorch": (b"PK\x03\x04" + bytes(40), "PyTorch", "download the model as GGUF"),
    "safetensors": (struct.pack("<Q", 9) + b'{"a": {}}', "safetensors", "name its folder"),
    "gzip": (gzip.compress(b"GGUF"), "compressed", "unpack it"),
    "anything else": (b"\x7fELF\x02\x01", "does not start with 'GGUF'", "download the model's"),
    "endless tensors": (header(3, 2**64 - 1, 0), "cut off or damaged"),
    "endless keys": (header(3, 0, 2**64 - 1), "cut off or damaged"),
}
OTHER_VERSIONS = {
    "GGUF 1": (struct.pack("<4sIII", b"GGUF", 1, 0, 0), "version 1", "download a newer file"),
    "GGUF 4": (header(4, 0, 0), "version 4"),
    "big-endian": (struct.pack(">4sIQQ", b"GGUF", 3, 0, 0), "big-endian", "use the little-endian"),
}


@pytest.mark.parametrize("kind", NOT_MODELS | OTHER_VERSIONS)
def test_a_bad_start(path, kind):
    content, *words = (NOT_MODELS | OTHER_VERSIONS)[kind]
    path.write_bytes(content)
    error = ModelFileError if kind in NOT_MODELS else UnsupportedModelError
    assert refusal(path, error, in_order(*words)) == run_command("inspect", path).error


def test_a_header_with_nothing_in_it(path):
    path.write_bytes(header(3, 0, 0))
    refusal(path, ModelFileError, "general.architecture")


def test_version_2_loads(path, tiny_path, llm):
    path.write_bytes(b"GGUF\x02" + tiny_path.read_bytes()[5:])
    old = Llama(path, device="cpu")
    for model in (old, llm):
        model.eval([1, 2, 3])
    assert_same_bits(old.scores, llm.scores)


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.full)])
def test_cut_off_anywhere(path, tiny_path, stride):
    content = tiny_path.read_bytes()
    header_size = gguf.GGUFReader(tiny_path).data_offset
    with_the_command = {2, 30, 3000, len(content) // 2, len(content) - 1}
    sizes = {*range(1, header_size, stride), *range(header_size, len(content), 997)}
    path.write_bytes(content)
    for size in sorted(sizes | with_the_command, reverse=True):
        os.truncate(path, size)
        check = refusal if size in with_the_command else library_refusal
        check(path, ModelFileError, "cut off.*download it again")


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.full)])
def test_no_damaged_header_escapes_the_typed_errors(path, tiny_path, stride):
    """Each byte of the header is changed in turn. Many changes leave a model that still runs."""
    content = tiny_path.read_bytes()
    path.write_bytes(content)
    flips = np.random.default_rng(0).choice(
        [1, 2, 8, 0x80, 0xFF], gguf.GGUFReader(tiny_path).data_offset
    )
    outcomes = Counter()
    with path.open("r+b", buffering=0) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", SurefootWarning)
        for offset, flip in list(enumerate(flips))[::stride]:
            os.pwrite(file.fileno(), bytes([content[offset] ^ flip]), offset)
            try:
                with Llama(path, device="cpu", n_threads=1) as llm:
                    llm.create_chat_completion([{"role": "user", "content": "ab"}], max_tokens=1)
                outcomes["ran"] += 1
            except SurefootError as error:
                outcomes[type(error)] += 1
            os.pwrite(file.fileno(), content[offset : offset + 1], offset)
    assert InternalError not in outcomes
    assert {"ran", ModelFileError, UnsupportedModelError} <= set(outcomes)


@pytest.mark.parametrize(
    ("key", "value", "error", "cause"),
    [
        ("general.architecture", "mamba", UnsupportedModelError, "architecture 'mamba'.*llama"),
        ("general.architecture", 7, ModelFileError, "general.architecture.*a string"),
        ("general.alignment", 24, ModelFileError, "not a power of two"),
        ("split.count", 3, ModelFileError, "part 1 of 3"),
        ("llama.expert_count", 8, ModelFileError, "lacks"),
        ("llama.rope.scaling.type", "ntk", UnsupportedModelError, "ntk"),
        ("llama.attention.value_length", 4, UnsupportedModelError, "different lengths"),
        ("llama.block_count", None, ModelFileError, "lacks 'llama.block_count'"),
        ("llama.block_count", "two", ModelFileError, "block_count.*whole number"),
        ("llama.block_count", -1, ModelFileError, "block_count"),
        ("llama.block_count", 2**31 - 1, ModelFileError, "lacks tensor 'blk.2."),
        ("llama.block_count", 1, UnsupportedModelError, "tensor 'blk.1."),
        ("llama.embedding_length", 64, ModelFileError, "token_embd.* 32 x 300.* 64 x 300"),
        ("llama.attention.head_count", 0, ModelFileError, "head_count' is zero"),
        ("llama.attention.head_count_kv", 3, ModelFileError, "cannot share 3"),
        ("llama.attention.layer_norm_rms_epsilon", np.nan, ModelFileError, "epsilon"),
        ("llama.rope.dimension_count", 10, ModelFileError, "RoPE cannot turn 10"),
        ("llama.rope.dimension_count", 3, ModelFileError, "RoPE cannot turn 3"),
        ("tokenizer.ggml.model", "rwkv", UnsupportedModelError, "rwkv"),
        ("tokenizer.ggml.model", None, ModelFileError, "lacks 'tokenizer.ggml.model'"),
        ("tokenizer.ggml.pre", "novel", UnsupportedModelError, "pre-tokenizer 'novel'"),
        ("tokenizer.ggml.merges", None, ModelFileError, "lacks 'tokenizer.ggml.merges'"),
        ("tokenizer.ggml.merges", ["ab"], ModelFileError, "not a pair"),
        ("tokenizer.ggml.token_type", [1, 1], ModelFileError, "300 tokens and 2 token types"),
        ("tokenizer.ggml.eos_token_id", "end", ModelFileError, "eos_token_id.*whole number"),
        ("tokenizer.ggml.eos_token_ids", 3, ModelFileError, "eos_token_ids.*an array"),
    ],
    ids=lambda value: "" if isinstance(value, type) else str(value),
)
def test_bad_metadata(path, key, value, error, cause):
    refusal(TinyModel("F32", SMALL, metadata={key: value}).write(path), error, cause)


@pytest.mark.parametrize(
    ("name", "tensor", "error", "cause"),
    [
        (UP, None, ModelFileError, f"lacks tensor '{UP}'"),
        (UP, Tensor.of(np.ones((32, 64))), ModelFileError, f"{UP}.* 64 x 32.* 32 x 64"),
        (UP, Tensor.of(np.ones((2, 32, 32))), ModelFileError, UP),
        (UP, Tensor("I8", np.ones((64, 32), np.uint8)), UnsupportedModelError, f"{UP}.*I8.*Q8_0"),
        ("output_norm.weight", Tensor.of(np.ones(31)), ModelFileError, "output_norm"),
        ("blk.0.attn_q.bias", Tensor.of(np.ones(5)), ModelFileError, "attn_q.bias"),
        ("blk.0.novelty.weight", Tensor.of(np.ones(8)), UnsupportedModelError, "novelty"),
    ],
    ids=["missing", "transposed", "3-D", "no decoder", "short norm", "short bias", "unknown"],
)
def test_bad_tensor(path, name, tensor, error, cause):
    model = TinyModel("F32", SMALL)
    model.tensors = {key: value for key, value in (model.tensors | {name: tensor}).items() if value}
    refusal(model.write(path), error, cause)


def test_a_format_from_the_future(path, tiny_path):
    content = bytearray(tiny_path.read_bytes())
    rank_and_shape = struct.calcsize("<IQQ")
    struct.pack_into("<I", content, content.index(UP.encode()) + len(UP) + rank_and_shape, 777)
    path.write_bytes(content)
    refusal(path, UnsupportedModelError, f"{UP}.*unknown format 777")


def test_a_vocabulary_that_does_not_fit_the_weights(path):
    model = TinyModel("F32", SMALL)
    model.tensors = TinyModel("F32", replace(SMALL, vocab_size=290)).tensors
    refusal(model.write(path), ModelFileError, "300 tokens.*weights are for 290")


@pytest.mark.parametrize(
    ("format", "tensor"),
    [("F16", "blk.0.ffn_down"), ("Q8_0", "blk.0.ffn_down"), ("Q8_0", "output")],
)
def test_nan_weights_reach_every_caller_as_an_error(path, format, tensor):
    model = TinyModel(format, SMALL)
    model.tensors[f"{tensor}.weight"].corrupt(np.nan)
    llm = Llama(model.write(path), device="cpu")
    cause = "non-finite logits" if tensor == "output" else "NaN"
    message = f"{cause}.*damaged, so download or convert it"
    for use in (lambda: llm.eval([1]), lambda: next(llm.generate([1])), lambda: llm("Hello")):
        with pytest.raises(NumericError, match=message) as caught:
            use()
        assert llm.n_tokens == 0
    assert run_command("run", path, *FLAGS).error == str(caught.value)
    assert_documented("weights are probably damaged", str(caught.value))
