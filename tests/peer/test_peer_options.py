"""llama.cpp's split files load, and its adapters, overrides, YaRN and rerankers mean the same."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.decoding import assert_same_bits
from support.peer import in_peer
from support.scoring import TOKENS, scores_of
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import TinyModel
from surefoot import Llama
from surefoot.store import convert_model

pytestmark = pytest.mark.full

MODEL = TinyModel("F32")
YARN = {"rope_scaling_type": 2, "rope_freq_scale": 0.25, "yarn_orig_ctx": 128}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return MODEL.write(tmp_path_factory.mktemp("peer") / "model.gguf")


def gguf_split(*arguments):
    quantizer = os.environ.get("SUREFOOT_LLAMA_QUANTIZE", "absent")
    if not (program := Path(quantizer).with_name("llama-gguf-split")).is_file():
        pytest.skip("There is no llama-gguf-split beside SUREFOOT_LLAMA_QUANTIZE")
    subprocess.run([program, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("flags", [[], ["--no-tensor-first-split"]])
def test_files_that_llama_cpp_split_and_joined(path, tmp_path, flags):
    gguf_split("--split-max-tensors", "8", *flags, path, tmp_path / "model")
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3 + len(flags)
    gguf_split("--merge", parts[0], joined := tmp_path / "joined.gguf")
    for each in (*parts, joined):
        assert_same_bits(scores_of(each), scores_of(path))


def scores_with_each(Llama, path, tokens, choices):
    results = []
    for options in choices:
        llm = Llama(
            str(path), logits_all=True, verbose=False, n_threads=1, n_threads_batch=1, **options
        )
        llm.eval(tokens)
        results.append(llm.scores[: len(tokens)].copy())
    return results


def test_options_mean_the_same(path, tmp_path):
    adapter = str(TinyAdapter(MODEL).write(tmp_path / "adapter.gguf"))
    choices = [
        {"lora_path": adapter},
        {"lora_path": adapter, "lora_scale": -0.5},
        {"kv_overrides": {"llama.rope.freq_base": 500.0}},
        {"rope_scaling_type": 1, "rope_freq_scale": 0.25},
        YARN,
        YARN | {"yarn_ext_factor": 0.5},
        YARN | {"yarn_ext_factor": 0.0, "yarn_attn_factor": 1.25},
        YARN | {"yarn_beta_fast": 4.0, "yarn_beta_slow": 0.25},
    ]
    usual = scores_of(path)
    for options, theirs in zip(
        choices, in_peer(scores_with_each, path, TOKENS, choices), strict=True
    ):
        assert np.abs(scores_of(path, **options) - theirs).max() < 0.03, options
        assert np.abs(usual - theirs).max() > 0.5, options


def rank_scores(Llama, path, texts):
    llm = Llama(str(path), embedding=True, pooling_type=4, verbose=False, n_threads_batch=1)
    return [llm.embed(text)[0] for text in texts]


def test_pooling_by_rank():
    path = convert_model("cross-encoder/ms-marco-MiniLM-L6-v2", weight_format="f16", progress=False)
    texts = ["What is a goat? A goat is an animal.", "What is a goat? Simmer the soup."]
    ours, theirs = rank_scores(Llama, path, texts), in_peer(rank_scores, path, texts)
    assert ours == pytest.approx(theirs, abs=0.02)
