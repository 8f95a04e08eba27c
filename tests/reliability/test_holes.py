"""Zeros that a download left unfilled are refused, and those that real models have are not."""

from dataclasses import replace

import gguf
import numpy as np
import pytest
from model_refusals import library_refusal, refusal

from support.decoding import logits_of, open_context
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, Shape, Tensor, TinyModel
from support.troubleshooting import assert_documented
from support.widening import widen
from surefoot import Llama
from surefoot.errors import ModelFileError
from surefoot.native.context import Weights

UP, DOWN = "blk.1.ffn_up.weight", "blk.1.ffn_down.weight"
CAUSE = "has zeros in place of weights.*unfinished download.*download it again"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def with_zeros(path, start, end=None):
    """The ends are offsets, or shares of the file's size."""
    content = np.fromfile(path, np.uint8)
    start, end = (int(at * len(content)) if isinstance(at, float) else at for at in (start, end))
    content[start:end] = 0
    content.tofile(path)
    return path


def starts(path):
    return {tensor.name: tensor.data_offset for tensor in gguf.GGUFReader(path).tensors}


def assert_refused(damaged, model=None, **options):
    return library_refusal(damaged, ModelFileError, CAUSE, model=model, **options)


def assert_runs(path):
    assert np.isfinite(logits_of(open_context(path), [5, 6, 7])).all()


@pytest.mark.parametrize("format", ["F32", "F16", "Q8_0", "Q4_K"])
def test_the_second_half(path, format):
    message = refusal(with_zeros(TinyModel(format).write(path), 0.5), ModelFileError, CAUSE)
    assert assert_refused(path, use_mmap=False) == message
    assert_documented("has zeros in place of weights", message)


def test_all_from_the_start_of_any_tensor_but_the_last_few(path):
    model = TinyModel("Q8_0")
    offsets = starts(model.write(path))
    last_norm = max(offset for name, offset in offsets.items() if name.endswith("_norm.weight"))
    for offset in offsets.values():
        if offset <= last_norm:
            assert_refused(with_zeros(model.write(path), offset))


@pytest.mark.parametrize("format", ["F16", "Q4_K"])
@pytest.mark.parametrize("weights", [Weights.AUTO, Weights.MAPPED], ids=lambda mode: mode.name)
def test_holes_in_the_middle(path, format, weights):
    """One whose two ends both fall near the ends of rows looks like pruning. These rows are far
    shorter than a real model's, so that is far likelier here."""
    TinyModel(format, Shape(width=1024, hidden=1024, heads=32, layers=1)).write(path)
    first, rng, missed = min(starts(path).values()), np.random.default_rng(0), 0
    content = np.memmap(path)
    for size in rng.integers(40_000, 200_000, 30):
        hole = content[rng.integers(first, len(content) - size) :][:size]
        weights_there, hole[:] = hole.copy(), 0
        try:
            open_context(path, weights=weights, threads=1)
            missed += 1
        except ModelFileError as error:
            missed += "has zeros" not in str(error)
        hole[:] = weights_there
    assert missed <= 1


def test_a_small_hole_in_a_large_file(path):
    """It lies between the places that are sampled before loading."""
    model = TinyModel("F32", Shape(hidden=4096, layers=2))
    start = starts(model.write(path))[UP] + 50_500
    with_zeros(path, start, start + 9000)
    open_context(path, weights=Weights.MAPPED)
    assert_refused(path)


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("ends", [(0.6,), (0.6, 0.9)], ids=["end", "middle"])
def test_any_part_of_a_split_model(tmp_path, index, ends):
    parts = write_parts(TinyModel("Q8_0"), tmp_path, [5, 9])
    assert_refused(with_zeros(parts[index], *ends), parts[0])


@pytest.mark.parametrize("ends", [(0.5,), (0.4, 0.6)], ids=["end", "middle"])
def test_an_adapter(path, ends):
    model = TinyModel("Q8_0")
    adapter = with_zeros(TinyAdapter(model, rank=8).write(path.with_name("lora.gguf")), *ends)
    assert_refused(adapter, model.write(path), lora_path=adapter)


def test_an_adapter_with_only_its_header(path):
    model = TinyModel("Q8_0")
    adapter = TinyAdapter(model).write(path.with_name("lora.gguf"))
    with_zeros(adapter, min(starts(adapter).values()))
    assert_refused(adapter, model.write(path), lora_path=adapter)


def test_the_vocabulary_is_still_there(path):
    llm = Llama(with_zeros(TinyModel("Q8_0").write(path), 0.5), vocab_only=True)
    assert llm.detokenize(llm.tokenize("Hi")) == b"Hi"


def named(*prefixes):
    return lambda name: name.startswith(prefixes)


# The tensors, and which of their values are zero.
REAL_ZEROS = {
    "unused tokens": (named("token_embd", "output.weight"), np.s_[100:]),
    "unused first tokens": (named("token_embd", "output.weight"), np.s_[:200]),
    "pruned rows, as of an expert": (named(UP), np.s_[64:128]),
    "pruned columns": (named(DOWN), np.s_[:, 96:]),
    "biases": (lambda name: name.endswith("bias"), np.s_[:]),
    "a layer that adds nothing": (named(DOWN, "blk.1.attn_output"), np.s_[:]),
    "a layer switched off whole": (named("blk.0."), np.s_[:]),
}


@pytest.mark.parametrize("format", ["F32", "Q8_0"])
@pytest.mark.parametrize("kind", REAL_ZEROS)
def test_zeros_that_models_have(path, format, kind):
    model = TinyModel(format, Shape(biases=True))
    is_chosen, where = REAL_ZEROS[kind]
    for name in filter(is_chosen, model.tensors):
        values = model.tensors[name].values()
        values[where] = 0
        model.tensors[name] = Tensor.of(values, model.tensors[name].format)
    assert_runs(model.write(path))


@pytest.mark.parametrize("density", [0.5, 0.1])
def test_dead_rows_in_sparse_weights(path, density):
    model, rng = TinyModel("F32"), np.random.default_rng(0)
    for name, tensor in model.tensors.items():
        if (values := tensor.values()).ndim == 2:
            values *= rng.random(values.shape) < density
            values[np.arange(len(values)) % 16 >= 8] = 0
            model.tensors[name] = Tensor.of(values + 0.0)  # Without negative zeros.
    assert_runs(model.write(path))


def test_untrained_rows_that_rounding_has_partly_zeroed(path):
    model = TinyModel("F32")
    values = model.tensors["token_embd.weight"].values()
    values[200] *= 1e-20
    values.reshape(-1)[200 * values.shape[1] + 100 :] = 0
    model.tensors["token_embd.weight"] = Tensor.of(values)
    assert_runs(model.write(path))


def test_a_model_padded_to_a_greater_width(path):
    narrow = TinyModel("F32", replace(SMALL, hidden=96)).write(path.with_name("narrow.gguf"))
    assert_runs(widen(narrow, path, 256))


@pytest.mark.parametrize("ending", ["lora_b", f"{DOWN}.lora_"], ids=["untrained", "extracted"])
def test_zeros_that_adapters_have(path, ending):
    model = TinyModel("Q8_0")
    adapter = TinyAdapter(model, [UP, DOWN], rank=16)
    for name, tensor in adapter.tensors.items():
        tensor.data *= ending not in name
    llm = Llama(model.write(path), device="cpu", lora_path=adapter.write(path.with_name("l.gguf")))
    assert llm("Hi", max_tokens=1)["usage"]["completion_tokens"] == 1
