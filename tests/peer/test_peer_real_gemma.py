"""Gemma 3 270M in Q4_K_M, a published file that neither we nor our tests made."""

import subprocess

import numpy as np
import pytest

from support.gemma_file import fetch_gemma
from support.hf_family import CACHE, kept
from support.numpy_llama import mean_kl
from support.peer import in_peer, quantize
from support.texts import PROSE, VARIED
from surefoot import Llama

pytestmark = pytest.mark.full

WINDOW = 512
PROMPTS = [
    "The capital of France is",
    "One, two, three, four,",
    "Monday, Tuesday, Wednesday,",
    "def add(a, b):\n    return",
]


@pytest.fixture(scope="module")
def path():
    def fetch(folder):
        folder.mkdir()
        fetch_gemma(folder / "gemma.gguf")

    try:
        return str(kept(CACHE / "gemma-3-270m", fetch) / "gemma.gguf")
    except subprocess.CalledProcessError as error:
        pytest.skip(f"The real model is not available: {error}")


def some_logits(Llama, path, text, count):
    """A row is a megabyte, so it gives every eighth."""
    llm = Llama(path, n_ctx=count, n_threads=1, n_threads_batch=1, verbose=False, logits_all=True)
    llm.eval(llm.tokenize(text.encode())[:count])
    assert llm.n_tokens == count
    return llm.scores[7:count:8].copy()


def answers(Llama, path, prompts, texts):
    llm = Llama(path, n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)
    replies = [llm(prompt, max_tokens=4, temperature=0, repeat_penalty=1) for prompt in prompts]
    tokens = [llm.tokenize(text.encode()) for text in texts]
    return [reply["choices"][0]["text"] for reply in replies], tokens


def test_answers_and_tokens(path):
    ours = answers(Llama, path, PROMPTS, [PROSE, *VARIED])
    assert ours == in_peer(answers, path, PROMPTS, [PROSE, *VARIED])
    assert ours[0][1].startswith(" five")


def test_logits_within_the_window_and_beyond(path, tmp_path, capsys):
    """The oracle is the peer on the same weights in F32, where it rounds no activation."""
    arguments = "\n".join([PROSE, *VARIED]), WINDOW + 128
    decoded = quantize(path, tmp_path / "f32.gguf", "F32", "--allow-requantize")
    exact = in_peer(some_logits, str(decoded), *arguments)
    unrounded = mean_kl(exact, some_logits(Llama, str(decoded), *arguments))
    decoded.unlink()
    ours, theirs = some_logits(Llama, path, *arguments), in_peer(some_logits, path, *arguments)
    errors = mean_kl(exact, ours), mean_kl(exact, theirs)
    with capsys.disabled():
        print(f"\nMean KL {errors[0]:.5f}, the peer's {errors[1]:.5f}; in F32, {unrounded:.1e}")
    assert unrounded < 1e-4
    assert errors[0] <= 1.15 * errors[1]
    assert np.mean(ours.argmax(1) == exact.argmax(1)) > 0.9
