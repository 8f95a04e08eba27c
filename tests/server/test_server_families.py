"""The model families through the server."""

import json
import os
import signal

import numpy as np
import pytest
from server_process import events, serving

from support.decoding import random_tokens
from support.family_files import family_gguf
from support.hf_families import FAMILIES
from support.hf_family import DOCUMENTS, QUERY
from support.replies import text_of
from support.tiny_rerankers import tiny_judge
from surefoot import Llama

# With recurrent layers, sliding windows, and experts.
USUAL = ("qwen35", "gemma4", "gpt-oss-mxfp4")
DECODERS = [
    pytest.param(name, marks=() if name in USUAL else pytest.mark.full)
    for name, family in FAMILIES.items()
    if family.gives == "logits"
]


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_answers_as_the_library_does_and_outlives_its_worker(name):
    path = family_gguf(name)
    with serving(path) as server, Llama(path, device="cpu", n_threads=1) as llm:
        bias = dict.fromkeys(map(str, llm.core_model.tokenizer.end_tokens), -1000)
        options = {"max_tokens": 30, "logit_bias": bias}

        def expected(prompt, seed):
            return text_of(llm(prompt, seed=seed, **options))

        for turn in range(2):
            prompts = [random_tokens(80, user) + random_tokens(20, 9) * turn for user in range(2)]
            reply = server.answer("/v1/completions", prompt=prompts, n=2, seed=0, **options)
            texts = [choice["text"] for choice in reply["choices"]]
            assert texts == [expected(prompt, seed) for prompt in prompts for seed in range(2)]

        with (
            server.holding(steps=3),  # Guesses can finish a reply that repeats itself in few.
            server.stream("/v1/completions", prompt=prompts[0], seed=5, **options) as response,
        ):
            server.hooks.wait_until_held()
            os.kill(server.health()["pid"], signal.SIGKILL)
            assert text_of(events(response)) == expected(prompts[0], 5)

        assert server.ollama.generate(path.stem, "Hi", options={"num_predict": 2}).done
        shown = server.ollama.show(path.stem)
        assert shown.details.family == FAMILIES[name].architecture
        assert "completion" in shown.capabilities


def test_a_projected_embedding_with_a_prompt():
    path, key = family_gguf("gemma-embedding2"), "tokenizer.embedding_prompt.query"
    with serving(path, "--override-kv", f"{key}=str:Find: ") as server:
        answer = server.answer("/v1/embeddings", input=QUERY, prompt_name="query", dimensions=80)
        unknown = server.post("/v1/embeddings", input=QUERY, prompt_name="other")
        shown = server.ollama.show(path.stem)
    assert shown.capabilities == ["embedding"]
    with Llama(path, device="cpu") as llm:
        assert shown.modelinfo["gemma-embedding2.embedding_length"] == len(llm.embed(QUERY))
        expected = np.array(llm.embed(f"Find: {QUERY}"))[:80]  # More than the model's width.
    vector = answer["data"][0]["embedding"]
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-6)
    assert unknown.status_code == 400
    assert "the model has query" in unknown.text


def test_encoders(tmp_path):
    names = ("nomic-bert", "bert-reranker")
    models = [{"model": str(family_gguf(name)), "model_alias": name} for name in names]
    judge = tiny_judge().write(tmp_path / "judge.gguf")
    models.append({"model": str(judge)})
    (config := tmp_path / "config.json").write_text(json.dumps({"models": models}))
    with serving("--config_file", config) as server:
        vectors = server.ollama.embed("nomic-bert", DOCUMENTS).embeddings
        ranked = server.answer("/v1/rerank", model=names[1], query=QUERY, documents=DOCUMENTS)
        judged = server.answer("/v1/rerank", model="judge", query="a", documents=["b"])
        # A score, normalised as a vector would be, is always 1 or -1.
        no_vectors = server.post("/v1/embeddings", model=names[1], input="Hi")
        no_text = server.post("/v1/completions", model=names[0], prompt="Hi")
    with Llama(family_gguf("nomic-bert"), device="cpu", embedding=True, pooling_type=1) as llm:
        np.testing.assert_allclose(vectors, llm.embed(DOCUMENTS, normalize=True), atol=1e-6)
    with Llama(family_gguf("bert-reranker"), device="cpu") as llm:
        scores = {each["index"]: each["relevance_score"] for each in ranked["results"]}
        logits = np.array(llm.rank(QUERY, DOCUMENTS))
        assert scores == pytest.approx(dict(enumerate(1 / (1 + np.exp(-logits)))))
    with Llama(judge, device="cpu") as llm:  # Its score is a probability already.
        assert [each["relevance_score"] for each in judged["results"]] == llm.rank("a", ["b"])
    assert (no_vectors.status_code, no_text.status_code) == (400, 400), no_vectors.text
    assert "/v1/rerank" in no_vectors.text
    assert "embedding=True" not in no_text.text
