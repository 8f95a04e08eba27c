"""Reading a file gives what the `gguf` package gives."""

import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.decoding import assert_same_bits
from support.newer_formats import DECODERS
from support.tiny_gguf import (
    ALL_FORMATS,
    BLOCKS,
    Tensor,
    TinyModel,
    every_format,
    write_gguf,
)
from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.native.model_file import ArrayValue, ModelFile

Type = gguf.GGUFValueType
ROOT = Path(__file__).parents[2]


def decoded(tmp_path, tensor):
    file = ModelFile(write_gguf(tmp_path / "one.gguf", {}, {"only": tensor}))
    return file.decode(file.tensors()[0])


@pytest.mark.parametrize("spread", [1e-4, 0.05, 300])  # The first makes scales subnormal.
@pytest.mark.parametrize("format", ALL_FORMATS)
def test_decodes_as_the_gguf_package_does(tmp_path, format, spread):
    if format == "F8_E4M3":
        spread = max(spread, 0.002)  # It has no scale, and nothing smaller.
    tensor = Tensor.random(np.random.default_rng(1), 37, 768, format, spread)
    assert np.isfinite(tensor.values()).all()
    assert tensor.values().any()
    np.testing.assert_array_equal(decoded(tmp_path, tensor), tensor.values(), strict=True)


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_any_bytes_decode_to_the_same_bits(tmp_path, format):
    """Enough of them to meet every point of the largest grid, and scales of every kind."""
    data = np.random.default_rng(2).integers(0, 256, (64, 48 * BLOCKS[format].bytes), "u1")
    tensor = Tensor(format, data)
    with np.errstate(all="ignore"):
        actual, expected = decoded(tmp_path, tensor), tensor.values()
        if format in ("TQ2_0", "TQ1_0", "Q2_0", "PQ2_0", "PTQ1_0"):
            # Their scales and codes are both negated, which changes the sign of a zero.
            actual, expected = actual + 0, expected + 0
    is_nan = np.isnan(expected)
    assert np.isnan(actual[is_nan]).all()
    assert_same_bits(actual[~is_nan], expected[~is_nan])


def test_every_type_that_the_gguf_package_decodes_is_tested():
    def has_decoder(kind):
        try:
            gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind)
        except NotImplementedError:
            return False
        return True

    theirs = {
        kind.name: (kind.value, *gguf.GGML_QUANT_SIZES[kind])
        for kind in filter(has_decoder, gguf.GGMLQuantizationType)
    }
    assert theirs.items() <= {name: blocks[:3] for name, blocks in BLOCKS.items()}.items()
    assert {*theirs, *DECODERS} == set(BLOCKS)


def test_the_codebooks_are_as_their_script_writes_them():
    script = ROOT / "scripts/generate_codebooks.py"
    written = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (ROOT / "vendor/engine/src/formats/codebooks.h").read_text() == written.stdout


@pytest.mark.parametrize("format", ["F16", "BF16"])
def test_every_16_bit_pattern_decodes(tmp_path, format):
    tensor = Tensor(format, np.arange(2**16, dtype=np.uint16).view(np.uint8))
    actual, expected = decoded(tmp_path, tensor), tensor.values()
    is_nan = np.isnan(expected)
    assert np.isnan(actual[is_nan]).all()
    assert_same_bits(actual[~is_nan], expected[~is_nan])


def test_a_format_without_a_decoder_is_listed_but_refused(tmp_path):
    tensor = Tensor("I8", np.zeros((2, 36), np.uint8))
    file = ModelFile(write_gguf(tmp_path / "one.gguf", {}, {"only": tensor}))
    [info] = file.tensors()
    assert (info.format, info.shape, info.bytes) == ("I8", (36, 2), 72)
    with pytest.raises(UnsupportedModelError, match="I8"):
        file.decode(info)


@pytest.mark.parametrize("format", ["Q2_0", "PQ2_0"])
def test_both_formats_that_files_call_42_are_told_apart(tmp_path, monkeypatch, format):
    monkeypatch.setitem(BLOCKS, format, BLOCKS[format]._replace(id=42))
    model = TinyModel(format)
    path = model.write(tmp_path / "model.gguf")
    path.with_name("cut.gguf").write_bytes(path.read_bytes()[:-64])
    with pytest.raises(ModelFileError, match="cut off"):
        ModelFile(path.with_name("cut.gguf"))
    file = ModelFile(path)
    for info in file.tensors():
        assert info.format == model.tensors[info.name].format
        np.testing.assert_array_equal(file.decode(info), model.tensors[info.name].values())


@pytest.mark.parametrize("alignment", [None, 8, 4096])
def test_tensor_table(tmp_path, alignment):
    model = TinyModel(every_format(), metadata={"general.alignment": alignment})
    path = model.write(tmp_path / "mixed.gguf")
    file = ModelFile(path)
    assert (file.gguf_version, file.size) == (3, path.stat().st_size)
    for ours, theirs in zip(file.tensors(), gguf.GGUFReader(path).tensors, strict=True):
        assert (ours.name, ours.format) == (theirs.name, theirs.tensor_type.name)
        assert (ours.shape, ours.bytes) == (tuple(theirs.shape), theirs.n_bytes)
        np.testing.assert_array_equal(file.decode(ours), model.tensors[ours.name].values())


def test_metadata_of_every_type(tmp_path):
    values = {
        Type.UINT8: 255,
        Type.INT8: -128,
        Type.UINT16: 65535,
        Type.INT16: -32768,
        Type.UINT32: 2**32 - 1,
        Type.INT32: -(2**31),
        Type.UINT64: 2**64 - 1,
        Type.INT64: -(2**63),
        Type.FLOAT32: -0.375,
        Type.FLOAT64: 0.1,
        Type.BOOL: True,
        Type.STRING: "naïve\0text",
    }
    metadata = {kind.name: gguf.GGUFValue(value, kind) for kind, value in values.items()}
    metadata |= {"numbers": [3, -1, 4], "words": ["a", "b"]}
    file = ModelFile(write_gguf(tmp_path / "values.gguf", metadata, {}))
    expected = {kind.name: value for kind, value in values.items()}
    expected |= {"numbers": ArrayValue("int32", 3), "words": ArrayValue("string", 2)}
    assert file.metadata == expected
    assert list(map(type, file.metadata.values())) == list(map(type, expected.values()))
    assert file.integers("numbers") == [3, -1, 4]
    assert file.integers("absent") == []
