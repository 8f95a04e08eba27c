"""On files from llama-quantize, we stay as near to the F16 model as llama-cpp-python does."""

import json
import os
import re
import subprocess
from pathlib import Path

import gguf
import pytest

from support.commands import run_command
from support.newer_formats import DECODERS
from support.numpy_llama import mean_kl
from support.peer import in_peer, quantize
from support.texts import PROSE
from support.tiny_gguf import OTHER_FORMATS
from support.widening import widen
from surefoot import Llama

pytestmark = pytest.mark.full


def prose_logits(Llama, path, prose):
    llm = Llama(path, n_ctx=1024, n_gpu_layers=0, verbose=False, logits_all=True)
    llm.eval(llm.tokenize(prose.encode()))
    return llm.scores[: llm.n_tokens]


@pytest.fixture(scope="module")
def reference(smollm_f16):
    """The peer's F16 logits, so that any difference between the engines counts against us."""
    return in_peer(prose_logits, str(smollm_f16), PROSE)


@pytest.fixture(scope="module")
def wide_f16(smollm_f16, reference, tmp_path_factory):
    """SmolLM2's rows of 576 hold no whole K blocks, so llama-quantize would use other formats."""
    path = widen(smollm_f16, tmp_path_factory.mktemp("wide") / "wide.gguf", 768)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def importance(wide_f16):
    """The smallest formats cannot be made without a record of which columns matter."""
    program = Path(os.environ["SUREFOOT_LLAMA_QUANTIZE"]).with_name("llama-imatrix")
    text, matrix = wide_f16.with_name("prose.txt"), wide_f16.with_name("importance.gguf")
    text.write_text(PROSE, encoding="utf-8")
    options = ["--ctx-size", "128", "--chunks", "2", "--threads", "1", "--no-ppl"]
    command = [program, "--model", wide_f16, "--file", text, "--output", matrix, *options]
    subprocess.run(command, check=True, capture_output=True)
    return matrix


@pytest.fixture
def quantized(tmp_path):
    yield (path := tmp_path / "quantized.gguf")
    path.unlink(missing_ok=True)


def matrix_formats(path):
    tensors = gguf.GGUFReader(path).tensors
    return [tensor.tensor_type.name for tensor in tensors if len(tensor.shape) == 2]


def compare(label, path, reference, capsys):
    ours = mean_kl(reference, prose_logits(Llama, str(path), PROSE))
    theirs = mean_kl(reference, in_peer(prose_logits, str(path), PROSE))
    with capsys.disabled():
        print(f"\n{label}: mean KL {ours:.5f}, the peer's {theirs:.5f}, ratio {ours / theirs:.3f}")
    assert ours <= 1.15 * theirs


def test_the_widened_model_is_the_same_function(wide_f16, reference):
    assert mean_kl(reference, prose_logits(Llama, str(wide_f16), PROSE)) < 1e-4


@pytest.mark.parametrize(
    "mix", ["BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q4_K_M", "Q5_K_M", "Q6_K"]
)
def test_the_model_as_published(smollm_f16, reference, quantized, mix, capsys):
    """At this width, Q4_K_M is mostly Q5_0 and Q5_K_M mostly Q5_1."""
    compare(mix, quantize(smollm_f16, quantized, mix), reference, capsys)


@pytest.mark.parametrize("mix", ["Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K"])
def test_k_formats_throughout(wide_f16, reference, quantized, mix, capsys):
    formats = matrix_formats(quantize(wide_f16, quantized, mix))
    assert all(format.endswith("_K") for format in formats)
    assert formats.count(mix.removesuffix("_M")) > len(formats) / 2
    compare(f"{mix}, widened", quantized, reference, capsys)


@pytest.mark.parametrize("format", [name for name in OTHER_FORMATS if name not in DECODERS])
def test_one_layer_in_a_rarer_format(wide_f16, importance, reference, quantized, format, capsys):
    """A whole model would take minutes to make, and at two bits leave nothing to be near to."""
    options = ["--imatrix", str(importance), "--tensor-type", rf"blk\.15\.={format}"]
    assert matrix_formats(quantize(wide_f16, quantized, "Q8_0", *options)).count(format) == 7
    compare(f"One layer in {format}", quantized, reference, capsys)


def test_compare_gives_llama_perplexitys_figures(smollm_f16, tmp_path):
    """A linear RoPE scale makes the other model, since two engines round a format differently."""
    program = Path(os.environ["SUREFOOT_LLAMA_QUANTIZE"]).with_name("llama-perplexity")
    (text := tmp_path / "prose.txt").write_text(PROSE, encoding="utf-8")
    common = [program, "-m", smollm_f16, "-f", text, "-c", "128", "-t", "1"]
    common += ["--kl-divergence-base", tmp_path / "logits"]
    change = ["--rope-scaling", "linear", "--rope-scale", "1.2"]
    subprocess.run(common, check=True, capture_output=True)
    command = [*common, "--kl-divergence", *change]
    theirs = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    words = ["--text", text, "--passage-tokens", 128, "-t", 1, "--json", "-q", *change]
    ours = json.loads(run_command("compare", smollm_f16, smollm_f16, *words).stdout)
    ours["top_token_agreement"] *= 100
    for key, label in {
        "kl_mean": "Mean +KLD",
        "kl_median": "Median +KLD",
        "kl_99th_percentile": "99.0% +KLD",
        "top_token_agreement": "Same top p",
        "reference_perplexity": r"Mean PPL\(base\)",
        "perplexity": r"Mean PPL\(Q\)",
    }.items():
        figure = float(re.search(rf"{label} *: +([\d.]+)", theirs)[1])
        assert ours[key] == pytest.approx(figure, rel=0.01), key
