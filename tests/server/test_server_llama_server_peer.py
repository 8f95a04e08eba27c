"""One command line and the same requests, to the real llama-server and to Surefoot."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
from other_servers import llama_server
from server_process import serving

from support.pictures import asking, base64_of, noise
from support.tiny_gguf import SMALL, TinyModel
from support.tiny_vision import write_seeing_model

pytestmark = pytest.mark.full

FLAGS = """
    -a mine -c 512 -b 128 -ub 128 -t 1 -np 1 -ngl 0 --jinja --temp 0 --top-k 20 -n 8 --embeddings
    --pooling last
"""
PROMPT = "The capital of France is"
YES = 'root ::= "y"'


@contextmanager
def both_serving(path):
    words = ["-m", path, *FLAGS.split()]
    with llama_server(*words) as theirs, serving(*words) as ours:

        def ask(route, **body):
            found = []
            for client in (ours.http, theirs):
                response = client.post(route, json=body) if body else client.get(route)
                assert response.status_code == 200, response.text
                lines = [line.removeprefix("data: ") for line in response.iter_lines() if line]
                found.append(
                    list(map(json.loads, lines)) if body.get("stream") else response.json()
                )
            return found

        yield ask


@pytest.fixture(scope="module")
def ask(own_surroundings, smollm_f16):
    with both_serving(smollm_f16) as both:
        yield both


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": PROMPT, "n_predict": 2, "return_tokens": True},
        {"prompt": PROMPT, "stop": ["."]},
        {"prompt": ["The capital of", 4649, " is"], "n_predict": 1},
        {"prompt": PROMPT, "n_predict": 1, "logit_bias": [[" Paris", False]]},
        {"prompt": PROMPT, "grammar": 'root ::= " Rome" | " Paris"'},
    ],
    ids=str,
)
def test_completions(ask, body):
    ours, theirs = ask("/completion", **body)
    assert ours.keys() == theirs.keys()
    assert ours["timings"].keys() == theirs["timings"].keys()
    same = ["content", "tokens", "model", "stop_type", "stopping_word", "tokens_evaluated"]
    assert [ours[key] for key in same] == [theirs[key] for key in same]


def test_a_stream_with_probabilities(ask):
    ours, theirs = ask("/completion", prompt=PROMPT, n_predict=2, n_probs=2, stream=True)
    assert ours[0].keys() == theirs[0].keys()
    scores = [
        [
            top
            for c in chunks[:-1]
            for t in c["completion_probabilities"]
            for top in t["top_logprobs"]
        ]
        for chunks in (ours, theirs)
    ]
    assert len(scores[0]) == 4
    for own, other in zip(*scores, strict=True):
        assert own == other | {"logprob": pytest.approx(other["logprob"], abs=0.05)}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/tokenize", {"content": "Hi \U0001f9a6<|im_end|>", "with_pieces": True}),
        ("/tokenize", {"content": ["<|im_end|>", 5], "parse_special": False, "add_special": True}),
        ("/detokenize", {"tokens": [1, 400, 2]}),
        ("/apply-template", {"messages": [{"role": "user", "content": " Hi"}]}),
    ],
)
def test_tokens_and_templates(ask, route, body):
    ours, theirs = ask(route, **body)
    assert ours == theirs


def test_properties(ask):
    ours, theirs = ask("/props")
    for key in ("model_alias", "chat_template", "bos_token", "eos_token", "modalities"):
        assert ours[key] == theirs[key]
    own, other = (each["default_generation_settings"] for each in (ours, theirs))
    assert own["n_ctx"] == other["n_ctx"]
    for key in ("temperature", "top_k", "top_p", "min_p", "repeat_last_n", "repeat_penalty"):
        assert own["params"][key] == pytest.approx(other["params"][key])


@pytest.mark.parametrize("norm", [-1, 0, 1, 2])
def test_embeddings(ask, norm):
    ours, theirs = (
        np.array([each["embedding"] for each in answer])
        for answer in ask("/embedding", content=["Hi", PROMPT], embd_normalize=norm)
    )
    assert ours.shape == theirs.shape
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


def test_infill(tmp_path):
    model = TinyModel("F32", SMALL)
    texts = ["repo_name", "file_sep", "fim_prefix", "fim_suffix", "fim_middle"]
    model.metadata["tokenizer.ggml.tokens"][-5:] = [f"<|{text}|>" for text in texts]
    model.metadata["tokenizer.ggml.token_type"][-5:] = [3] * 5
    del model.metadata["tokenizer.ggml.merges"][-5:]
    body = {"input_prefix": "def f():\n", "input_suffix": "\nf()", "prompt": "  r", "n_predict": 1}
    with both_serving(model.write(tmp_path / "coder.gguf")) as ask:
        extra = [{"filename": "a.py", "text": "x = 1\n"}]
        ours, theirs = ask("/infill", **body, input_extra=extra, n_probs=3, logit_bias=[["q", 100]])
    assert ours["tokens_evaluated"] == theirs["tokens_evaluated"], theirs["prompt"]
    own, other = (each["completion_probabilities"][0]["top_logprobs"] for each in (ours, theirs))
    assert [each["id"] for each in own] == [each["id"] for each in other]


def test_a_client_that_fills_in_the_template_shows_a_picture(own_surroundings, tmp_path):
    path, projector = write_seeing_model(tmp_path, "qwen3vl")
    words, picture = ["-m", path, "--mmproj", projector, "-c", 512, "-t", 1, "-np", 1], noise()

    def length(client):
        properties = client.get("/props").json()
        assert properties["modalities"]["vision"]
        chat = {"messages": [asking(picture, "Hi")]}
        prompt = client.post("/apply-template", json=chat).json()["prompt"]
        assert prompt.count(properties["media_marker"]) == 1
        given = {"prompt_string": prompt, "multimodal_data": [base64_of(picture)]}
        reply = client.post("/completion", json={"prompt": given, "n_predict": 1, "grammar": YES})
        assert reply.status_code == 200, reply.text
        return reply.json()["tokens_evaluated"]

    with llama_server(*words) as theirs, serving(*words) as ours:
        assert length(ours.http) == length(theirs)
