"""The formats that the released `gguf` package lacks, against the peer's own code."""

import gguf
import numpy as np
import pytest

from support.decoding import logits_of, open_context, random_tokens
from support.numpy_llama import mean_kl
from support.peer import in_peer
from support.tiny_gguf import BLOCKS, Tensor, TinyModel, write_gguf
from surefoot.native.model_file import ModelFile

pytestmark = pytest.mark.full

UPSTREAM = ["Q1_0", "Q2_0", "F8_E4M3"]


def dequantize(Llama, format, data, count):
    import ctypes
    from pathlib import Path

    import llama_cpp
    import numpy as np

    library = next(Path(llama_cpp.__file__).with_name("lib").glob("*ggml-base.*"))
    values = np.empty(count, np.float32)
    function = getattr(ctypes.CDLL(str(library)), f"dequantize_row_{format.lower()}")
    function(data, ctypes.c_void_p(values.ctypes.data), ctypes.c_int64(count))
    return values


def peer_logits(Llama, path, tokens):
    llm = Llama(path, n_ctx=64, n_gpu_layers=0, verbose=False, logits_all=True)
    llm.eval(tokens)
    return llm.scores[: llm.n_tokens]


def random_blocks(format):
    return np.random.default_rng(0).integers(0, 256, (4096, BLOCKS[format].bytes), "u1")


def assert_decodes_to(tmp_path, format, blocks, expected):
    tensor = Tensor(format, blocks)
    file = ModelFile(write_gguf(tmp_path / "one.gguf", {}, {"only": tensor}))
    np.testing.assert_array_equal(file.decode(file.tensors()[0]).ravel(), expected.ravel())
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(tensor.values().ravel(), expected.ravel())


@pytest.mark.parametrize("format", UPSTREAM)
def test_any_bytes_decode_as_in_the_peer(tmp_path, format):
    blocks = random_blocks(format)
    expected = in_peer(dequantize, format, blocks.tobytes(), len(blocks) * BLOCKS[format].size)
    assert_decodes_to(tmp_path, format, blocks, expected)


def test_a_block_of_pq2_0_is_two_of_q2_0_with_one_scale(tmp_path):
    blocks = random_blocks("PQ2_0")
    two = np.hstack([blocks[:, :18], blocks[:, :2], blocks[:, 18:]])
    expected = in_peer(dequantize, "Q2_0", two.tobytes(), len(blocks) * 128)
    assert_decodes_to(tmp_path, "PQ2_0", blocks, expected)


def test_a_block_of_ptq1_0_is_every_other_byte_of_one_of_tq1_0(tmp_path):
    blocks = random_blocks("PTQ1_0")
    doubled = np.hstack([blocks[:, :26].repeat(2, axis=1), blocks[:, 26:]])
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(doubled, gguf.GGMLQuantizationType.TQ1_0)[:, ::2]
    assert_decodes_to(tmp_path, "PTQ1_0", blocks, expected)


@pytest.mark.parametrize("format", UPSTREAM)
def test_a_model_gives_the_logits_of_the_peer(tmp_path, format):
    model = TinyModel(format)
    if format == "F8_E4M3":  # llama.cpp's converter writes a scale beside such a matrix.
        model.tensors["blk.0.ffn_down.scale"] = Tensor.of(np.array([3.0]))
        model.tensors["blk.0.ffn_down.input_scale"] = Tensor.of(np.array([0.1]))
    path, tokens = model.write(tmp_path / "model.gguf"), random_tokens(20)
    theirs = in_peer(peer_logits, str(path), list(map(int, tokens)))
    assert mean_kl(theirs, logits_of(open_context(path), tokens)) < 2e-3
