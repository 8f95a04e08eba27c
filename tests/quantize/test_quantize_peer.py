"""Our files have llama-quantize's types and smaller errors, and llama.cpp runs them."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from quantize_checks import PEER_ERRORS, SEARCHED, relative_error, types_in, weights

from support.commands import run_command
from support.family_files import family_gguf, read_contents
from support.hf_families import FAMILIES
from support.peer import in_peer, quantize
from support.texts import PROSE
from support.tiny_gguf import SMALL, Shape, Tensor, TinyModel
from support.widening import widen
from surefoot import Llama
from surefoot.convert.formats import MIXED_FORMATS
from surefoot.convert.imatrix import read_imatrix
from surefoot.model.quality.calibration import measure
from surefoot.store import convert_model

pytestmark = pytest.mark.full

SHAPES = {
    "deep": Shape(layers=17, heads=1, kv_heads=1, hidden=32),
    "wide": Shape(layers=3, kv_heads=1, tied_output=True),
    "70b": Shape(**vars(SMALL) | {"layers": 80}),
}


def ours(source, weight_format, **keywords):
    path = Path(f"ours-{weight_format}.gguf").absolute()
    return convert_model(source, path, weight_format=weight_format, progress=False, **keywords)


def assert_same_types(source, weight_format, *options, **keywords):
    try:
        theirs = quantize(source, Path("theirs.gguf"), weight_format, *options)
    except AssertionError as error:
        if "unknown model architecture" not in str(error):
            raise
        pytest.skip("This llama-quantize is older than the family")
    assert types_in(ours(source, weight_format, **keywords)) == types_in(theirs), weight_format


def imatrix(model, text, output, *options):
    program = Path(os.environ["SUREFOOT_LLAMA_QUANTIZE"]).with_name("llama-imatrix")
    command = [program, "-m", model, "-f", text, "-o", output, "--no-ppl", "-t", "1", *options]
    subprocess.run(command, check=True, capture_output=True)
    return Path(output)


def logits_of(Llama, paths):
    def of(path):
        llm = Llama(path, n_ctx=64, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
        llm.eval(list(range(10, 40)))
        return llm.scores[:30].copy()

    return [of(path) for path in paths]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_mixes_are_the_same(shape, here):
    source = TinyModel("F16", SHAPES[shape]).write(here / "a.gguf")
    for weight_format in "q8_0", *MIXED_FORMATS:
        assert_same_types(source, weight_format)


@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].gives != "scores"])
def test_every_familys_tensors_get_the_same_types(name, here):
    # llama-quantize would round MXFP4 experts again.
    for weight_format in ("q4_k_m", "q3_k_m") if "mxfp4" not in name else ():
        assert_same_types(family_gguf(name, "f16"), weight_format)
    direct, through_gguf = (
        FAMILIES[name].gguf(here, "q3_k_m"),
        ours(family_gguf(name, "f16"), "q3_k_m"),
    )
    assert types_in(direct) == types_in(through_gguf)


@pytest.mark.parametrize("kind", SEARCHED)
def test_the_quick_tests_know_llama_quantizes_errors(kind, here):
    model, name = TinyModel("F16", Shape(layers=1)), "blk.0.ffn_up.weight"
    model.tensors[name] = Tensor.of(weights(), "F16")
    theirs = quantize(model.write(here / "a.gguf"), here / "b.gguf", kind, "--pure")
    error = relative_error(weights(), read_contents(theirs).values(name))
    assert error == pytest.approx(PEER_ERRORS[kind], rel=2e-3)


def test_llama_cpp_runs_every_format_as_we_do(here):
    source = TinyModel("F16").write(here / "a.gguf")
    paths = [str(ours(source, weight_format)) for weight_format in MIXED_FORMATS]
    for path, theirs, own in zip(
        paths, in_peer(logits_of, paths), logits_of(Llama, paths), strict=True
    ):
        assert relative_error(theirs, own) < 0.05, path


@pytest.mark.parametrize("kind", ["gguf", "dat"])
def test_llama_imatrix_measures_what_we_do(kind, here):
    source = family_gguf("qwen3moe")
    (here / "text.txt").write_text(PROSE, "utf-8")
    options = "-c", "64", "--chunks", "1", "--output-format", kind
    path = imatrix(source, "text.txt", f"imatrix.{kind}", *options)
    with Llama(source, vocab_only=True) as llm:
        measured = measure(source, [llm.tokenize(PROSE.encode())[:64]]).sums
    theirs = read_imatrix(path)
    for name in "blk.1.attn_q.weight", "blk.1.attn_output.weight", "blk.0.ffn_down_exps.weight":
        squares, counts, _ = measured[name]
        if kind == "dat":  # It has means, and for an expert that was never chosen, ones.
            squares = np.where(counts[:, None], squares / np.maximum(counts, 1)[:, None], 1)
        assert relative_error(squares.ravel(), theirs.sums[name].squares.ravel()) < 0.01
    assert_same_types(source, "q4_k_m", "--imatrix", str(path), calibration=theirs)


def test_the_mixes_that_an_imatrix_changes(here):
    source = TinyModel("F16", Shape(layers=8)).write(here / "a.gguf")
    (here / "text.txt").write_text(PROSE, "utf-8")
    path = imatrix(source, "text.txt", "imatrix.gguf", "-c", "32", "--chunks", "1")
    for weight_format in "iq4_xs", "iq4_nl", "q4_0", "q5_0":
        assert_same_types(source, weight_format, "--imatrix", path, calibration=read_imatrix(path))


def test_a_real_model_loses_less(smollm_f16, here):
    source = widen(smollm_f16, here / "wide.gguf", 768)
    (here / "held-out.txt").write_text(PROSE, "utf-8")
    seen = Path(json.__file__).read_text("utf-8")
    (here / "seen.txt").write_text(seen, "utf-8")

    def kl(path):
        flags = "--text", "held-out.txt", "--passage-tokens", 128, "--json", "-q"
        return json.loads(run_command("compare", source, path, *flags).output)["kl_mean"]

    matrix = imatrix(source, "seen.txt", "imatrix.gguf", "-c", "512", "--chunks", "4")
    plain = kl(quantize(source, here / "a.gguf", "Q4_K_M"))
    with_imatrix = kl(quantize(source, here / "a.gguf", "Q4_K_M", "--imatrix", matrix))
    assert kl(ours(source, "q4_k_m")) < plain
    flags = "--format", "q4_k_m", "--calibrate", "seen.txt", "--calibration-tokens", 2048
    assert run_command("convert", source, "-q", "-o", "a.gguf", *flags).output
    assert kl("a.gguf") < min(0.7 * plain, with_imatrix)
    assert Path("a.gguf").stat().st_size <= Path("ours-q4_k_m.gguf").stat().st_size
    paths = [str(here / "a.gguf")]
    assert relative_error(in_peer(logits_of, paths)[0], logits_of(Llama, paths)[0]) < 0.05
