"""On files from llama-quantize, we stay as near to the F16 model as llama-cpp-python does."""

import gguf
import pytest

from support.numpy_llama import mean_kl
from support.peer import in_peer, quantize
from support.texts import PROSE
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


@pytest.fixture
def quantized(tmp_path):
    yield (path := tmp_path / "quantized.gguf")
    path.unlink(missing_ok=True)


def compare(label, path, reference, capsys):
    ours = mean_kl(reference, prose_logits(Llama, str(path), PROSE))
    theirs = mean_kl(reference, in_peer(prose_logits, str(path), PROSE))
    with capsys.disabled():
        print(f"\n{label}: mean KL {ours:.5f}, the peer's {theirs:.5f}, ratio {ours / theirs:.3f}")
    assert ours <= 1.15 * theirs


def test_the_widened_model_is_the_same_function(wide_f16, reference):
    assert mean_kl(reference, prose_logits(Llama, str(wide_f16), PROSE)) < 1e-4


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_0", "Q5_0", "Q4_K_M", "Q6_K"])
def test_the_model_as_published(smollm_f16, reference, quantized, mix, capsys):
    """Q5_K_M is left out: at this width it is mostly Q5_1, which the engine lacks."""
    compare(mix, quantize(smollm_f16, quantized, mix), reference, capsys)


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q5_K_M", "Q6_K"])
def test_k_formats_throughout(wide_f16, reference, quantized, mix, capsys):
    tensors = gguf.GGUFReader(quantize(wide_f16, quantized, mix)).tensors
    formats = [tensor.tensor_type.name for tensor in tensors if len(tensor.shape) == 2]
    assert all(format.endswith("_K") for format in formats)
    assert formats.count(mix.removesuffix("_M")) > len(formats) / 2
    compare(f"{mix}, widened", quantized, reference, capsys)
