"""Encoders' settings that their rows leave at the usual value, and windows that reach both ways."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from family_checks import TOLERANCE, distance, run

from support.decoding import assert_same_bits, open_context
from support.family_files import family_gguf, read_contents
from support.hf_bert import through_dense
from support.hf_encoders import ROWS, WHOLE_EMBEDDING_GEMMA
from support.hf_families import FAMILIES, cases, peer_ggufs
from support.hf_family import DOCUMENTS, QUERY, Family
from support.hf_models import edit_json
from support.peer import in_peer
from support.sizes import some_quick
from support.tiny_bert import hidden_states
from support.tolerances import PEER_TOLERANCE
from surefoot import Llama
from surefoot.store import convert_model

MODERN, GEMMA, NOMIC = (FAMILIES[n] for n in ("modern-bert", "gemma-embedding", "nomic-bert-moe"))
VARIANTS = {
    "the experts' bias": replace(NOMIC, release=("hf_encoder_releases.add_biased_experts",)),
    "an odd window": MODERN.varied(local_attention=7, global_attn_every_n_layers=2),
    "listed layers": MODERN.varied(layer_types=["sliding_attention"] * 3 + ["full_attention"]),
    "GELU through tanh": MODERN.varied(hidden_activation="gelu_pytorch_tanh"),
    "gemma's query scale": GEMMA.varied(query_pre_attn_scalar=12, sliding_window_pattern=3),
    "distilbert": Family(
        "bert",
        "DistilBertModel",
        {"dim": 64, "hidden_dim": 96, "n_heads": 2, "n_layers": 2},
        gives="states",
    ),
}


@pytest.mark.parametrize("name", some_quick(VARIANTS, ["the experts' bias", "distilbert"]))
def test_a_variant(tmp_path, name):
    family = VARIANTS[name]
    assert distance(run(family.gguf(tmp_path), family.tokens()), family.expected()) < TOLERANCE


@pytest.mark.parametrize("name", cases(n for n in ROWS if ROWS[n].gives == "states"))
@pytest.mark.parametrize("weight_format", ["f32", "q8_0"])
def test_a_text_ignores_its_neighbours_and_the_threads(name, weight_format):
    path, tokens = family_gguf(name, weight_format), FAMILIES[name].tokens()
    long = (tokens * 3)[:400]
    alone = hidden_states(open_context(path, threads=1), long)
    together = hidden_states(open_context(path, threads=3), tokens[:37], long, tokens[:5])
    assert_same_bits(together[37:-5], alone)


def settings_with(family, tmp_path, **changes):
    folder = shutil.copytree(family.folder(), tmp_path / "model")
    edit_json(folder / "config.json", **changes)
    path = convert_model(folder, tmp_path / "model.gguf", weight_format="f32", progress=False)
    return read_contents(path).settings


@pytest.mark.parametrize(("local", "expected"), [(700.0, 700), (None, 50_000), (..., 10_000)])
def test_modernberts_older_spelling_of_rope(tmp_path, local, expected):
    older = {"rope_parameters": ..., "global_rope_theta": 50_000, "local_rope_theta": local}
    settings = settings_with(MODERN, tmp_path, **older)
    assert (settings["rope.freq_base"], settings["rope.freq_base_swa"]) == (50_000, expected)


@pytest.mark.full
def test_nomic_embed_2_has_the_context_that_it_was_trained_on(tmp_path):
    assert settings_with(NOMIC, tmp_path, n_positions=2048)["context_length"] == 512


def embedding(Llama, path, tokens):
    llm = Llama(path, embedding=True, n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)
    llm.tokenize = lambda *_, **__: tokens
    return [llm.embed("")]


@pytest.mark.full
def test_embeddinggemmas_dense_modules_go_both_ways_with_llama_cpp(tmp_path):
    family = WHOLE_EMBEDDING_GEMMA
    [theirs] = peer_ggufs([family], "--sentence-transformers-dense-modules")
    expected = through_dense(family.folder(), family.expected().mean(0, keepdims=True))
    with Llama(theirs, device="cpu") as llm:
        assert distance(np.array(llm.embed([family.tokens()])), expected) < TOLERANCE
    in_theirs = in_peer(embedding, str(family.gguf(tmp_path)), family.tokens())
    assert distance(np.array(in_theirs), expected) < PEER_TOLERANCE


@pytest.mark.full
def test_a_modernbert_reranker_from_llama_cpps_converter():
    family = FAMILIES["modern-bert-reranker"]
    with Llama(peer_ggufs([family])[0], device="cpu") as llm:
        np.testing.assert_allclose(llm.rank(QUERY, DOCUMENTS), family.expected(), atol=0.005)
