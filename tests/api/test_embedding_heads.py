"""What follows the hidden states: Dense modules, projections and ModernBERT's classifier."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from support.decoding import assert_same_bits
from support.family_files import family_contents, family_gguf, read_contents
from support.hf_bert import add_dense, add_modules, through_dense
from support.hf_encoders import WHOLE_EMBEDDING_GEMMA
from support.hf_families import FAMILIES
from support.hf_family import DOCUMENTS, QUERY
from support.hf_models import edit_json
from support.sizes import full
from support.tolerances import TOLERANCE, distance
from surefoot import Llama
from surefoot.errors import (
    InvalidArgumentError,
    ModelFileError,
    NumericError,
    UnsupportedModelError,
)
from surefoot.native.model_file import ModelFile
from surefoot.store import convert_model
from surefoot.store.summary import summarize

ENCODER = FAMILIES["nomic-bert"]
WIDTH = ENCODER.config["hidden_size"]
RERANKER = FAMILIES["modern-bert-reranker"]


def load(path, **options):
    return Llama(path, **{"device": "cpu", "embedding": True, "n_threads": 1} | options)


def with_dense(tmp_path, *layers, family=ENCODER, pooling="mean"):
    """A layer is its outputs, its activation, and whether it has a bias."""
    folder = shutil.copytree(family.folder(), tmp_path / "model")
    add_modules(folder, {"pooling_mode": pooling}, *["Dense"] * len(layers), "Normalize")
    torch.manual_seed(0)
    for index, (inputs, layer) in enumerate(zip([(WIDTH,), *layers], layers, strict=False)):
        add_dense(folder / f"{index + 2}_Dense", inputs[0], *layer)
    return folder


def converted(folder):
    return convert_model(folder, folder.with_suffix(".gguf"), weight_format="f32", progress=False)


def assert_close(actual, expected):
    assert distance(np.atleast_2d(actual), np.atleast_2d(expected)) < TOLERANCE


@pytest.mark.parametrize(
    "layers",
    [
        [(40, "Tanh", True)],
        [(200, "Identity", True), (24, "Identity", True)],
        [(8, "Identity", False), (80, "GELU", True), (70, "ReLU", True), (9, "SiLU", False)],
        [(5, "Sigmoid", True)],
    ],
    ids=["tanh", "two products", "four", "sigmoid"],
)
def test_dense_modules_follow_the_pooling(tmp_path, layers):
    folder, tokens = with_dense(tmp_path, *layers), ENCODER.tokens()
    with load(path := converted(folder)) as llm, load(path, pooling_type=0) as unpooled:
        [vector], [rows] = llm.embed([tokens]), unpooled.embed([tokens])
        assert llm.n_embd() == unpooled.n_embd() == layers[-1][0]
        assert_same_bits(np.array(llm.embed([tokens[:9], tokens]))[1], np.array(vector))
        assert np.linalg.norm(llm.embed("Hi", normalize=True)) == pytest.approx(1)
    with load(family_gguf("nomic-bert"), pooling_type=0) as plain:
        states = np.array(plain.embed([tokens])[0])
    np.testing.assert_allclose(rows, through_dense(folder, states), atol=1e-5)
    np.testing.assert_allclose(vector, through_dense(folder, states.mean(0)), atol=1e-5)
    with closing(ModelFile(path)) as file:
        assert summarize(path, file).embedding_length == len(vector)


def test_a_language_model_may_have_them(tmp_path):
    family = FAMILIES["qwen3"]
    folder = with_dense(tmp_path, (40, "Tanh", True), family=family, pooling="lasttoken")
    with load(converted(folder)) as llm, load(family_gguf("qwen3"), pooling_type=3) as plain:
        assert_close(llm.embed("Hi there"), through_dense(folder, plain.embed("Hi there")))


def test_a_changed_dense_module_is_converted_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))
    folder = with_dense(tmp_path, (40, "Tanh", True))
    with load(folder) as llm:
        assert llm.n_embd() == 40
    shutil.rmtree(folder / "2_Dense")
    add_dense(folder / "2_Dense", WIDTH, 8, "Tanh")
    with load(folder) as llm:
        assert llm.n_embd() == 8


@pytest.mark.parametrize(
    ("change", "error", "phrase"),
    [
        ({"activation_function": "torch.nn.Softplus"}, UnsupportedModelError, "Softplus"),
        ({"activation_function": "mine.Tanh"}, UnsupportedModelError, "mine.Tanh"),
        ({"use_residual": True}, UnsupportedModelError, "use_residual"),
        ({"module_input_name": "token_embeddings"}, UnsupportedModelError, "module_input_name"),
        ({"bias": False}, UnsupportedModelError, "linear.bias"),
        ({"in_features": 32}, ModelFileError, "in_features .* is not 64"),
        ({"out_features": 32}, ModelFileError, "linear.weight .* has shape"),
        (None, ModelFileError, "lacks 2_Dense/model.safetensors"),
    ],
)
def test_a_dense_module_is_never_dropped(tmp_path, change, error, phrase):
    folder = with_dense(tmp_path, (40, "Tanh", True))
    if change:
        edit_json(folder / "2_Dense/config.json", **change)
    else:
        (folder / "2_Dense/model.safetensors").unlink()
    with pytest.raises(error, match=phrase):
        converted(folder)


SQUARE = np.eye(WIDTH)


@pytest.mark.parametrize(
    ("tensors", "settings", "error", "phrase"),
    [
        ({"dense_3.weight": SQUARE}, {}, UnsupportedModelError, "'dense_3.weight' is no part"),
        ({"dense.1.weight": SQUARE}, {}, ModelFileError, "'dense.1.weight' is no part"),
        ({"dense_2.weight": SQUARE[:, :32]}, {}, ModelFileError, "is 32 x 64"),
        ({"dense_2.weight": SQUARE, "dense_2.bias": SQUARE[0, :5]}, {}, ModelFileError, "is 5,"),
        ({"dense_2.weight": SQUARE}, {"dense_2_activation": "elu"}, UnsupportedModelError, "elu"),
        ({"dense_2.weight": SQUARE, "dense_3.weight": SQUARE * np.nan}, {}, NumericError, "finite"),
    ],
)
def test_a_damaged_file(tmp_path, tensors, settings, error, phrase):
    contents = family_contents("nomic-bert").with_tensors(tensors).with_settings(settings)
    with pytest.raises(error, match=phrase):
        load(contents.write(tmp_path / "damaged.gguf"), pooling_type=1).embed("Hi")


def test_embeddinggemma_2_projects_each_token():
    family, path = FAMILIES["gemma-embedding2"], family_gguf("gemma-embedding2")
    with load(path) as llm, load(path, pooling_type=0) as unpooled:
        assert llm.n_embd() == unpooled.n_embd() == family.config["embedding_dim"]
        assert_close(llm.embed([family.tokens()]), family.expected().mean(0))
        assert_close(unpooled.embed([family.tokens()])[0], family.expected())


def test_embeddinggemma_as_we_and_as_ollama_write_it(tmp_path):
    family = WHOLE_EMBEDDING_GEMMA
    usual = read_contents(family.gguf(tmp_path))
    settings = {key: value for key, value in usual.settings.items() if "dense" not in key}
    settings |= {"attention.causal": True, "attention.sliding_window_pattern": 2}
    metadata = {key: value for key, value in usual.metadata.items() if "gemma-" not in key}
    metadata |= {f"gemma3.{key}": value for key, value in settings.items()}
    names = {"dense_2": "dense.0", "dense_3": "dense.1", "output_norm": "norm"}
    tensors = {f"{new}.weight": usual.tensors[f"{old}.weight"] for old, new in names.items()}
    ollamas = replace(usual, metadata=metadata | {"general.architecture": "gemma3"})
    ollamas = ollamas.with_tensors(tensors | dict.fromkeys(f"{old}.weight" for old in names))
    for contents in (usual, ollamas):
        with load(contents.write(tmp_path / f"{contents.prefix}gguf")) as llm:
            expected = through_dense(family.folder(), family.expected().mean(0))
            assert_close(llm.embed([family.tokens()]), expected)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        full({"classifier_pooling": "cls", "classifier_activation": "silu"}),
        full(dict.fromkeys(["classifier_bias", "norm_bias", "attention_bias", "mlp_bias"], True)),
    ],
    ids=["usual", "first token", "biases"],
)
def test_modernbert_ranks_as_in_transformers(tmp_path, changes):
    # Each further random layer amplifies the rounding of keys and values to F16.
    family = RERANKER.varied(num_hidden_layers=4, **changes)
    with load(family.gguf(tmp_path)) as llm:
        np.testing.assert_allclose(llm.rank(QUERY, DOCUMENTS), family.expected(), atol=0.005)


def test_its_classifier_has_defaults_and_limits(tmp_path):
    contents = read_contents(family_gguf("modern-bert-reranker"))
    silent = contents.with_settings(
        dict.fromkeys(["classifier.activation", "classifier.pooling_type"])
    )
    with load(silent.write(tmp_path / "silent.gguf")) as llm:
        np.testing.assert_allclose(llm.rank(QUERY, DOCUMENTS), RERANKER.expected(), atol=0.005)
    with pytest.raises(ModelFileError, match=r"lacks tensor 'cls\.norm\.weight'"):
        load(contents.with_tensors({"cls.norm.weight": None}).write(tmp_path / "normless.gguf"))
    for key, value in (("classifier.activation", "elu"), ("classifier.pooling_type", 3)):
        with pytest.raises(UnsupportedModelError, match=key):
            load(contents.with_settings({key: value}).write(tmp_path / f"{key}.gguf"))


@pytest.fixture
def prompted(tmp_path):
    folder = with_dense(tmp_path, family=FAMILIES["modern-bert"])
    prompts = {"prompts": {"query": "the question: ", "document": ""}}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    return folder


def test_a_named_prompt_goes_before_each_text(prompted):
    with load(converted(prompted)) as llm:
        expected = llm.embed([f"the question: {text}" for text in DOCUMENTS], return_count=True)
        assert llm.embed(DOCUMENTS, return_count=True, prompt_name="query") == expected
        assert llm.embed(DOCUMENTS, prompt_name="document") == llm.embed(DOCUMENTS)
        with pytest.raises(InvalidArgumentError, match="'x'; the model has query, document"):
            llm.embed("Hi", prompt_name="x")
        with pytest.raises(InvalidArgumentError, match="must be a text"):
            llm.embed([[5, 6]], prompt_name="query")


def test_each_window_of_a_long_text_has_the_prompt(prompted):
    with load(converted(prompted), n_ctx=256) as llm:
        half = " ".join(["the"] * 200)
        whole = llm.embed(f"{half} {half}", prompt_name="query")
        assert whole == pytest.approx(llm.embed(half, prompt_name="query"))


def test_prompts_that_pooling_should_skip_are_not_offered(prompted):
    edit_json(prompted / "1_Pooling/config.json", include_prompt=False)
    with load(converted(prompted)) as llm, pytest.raises(InvalidArgumentError, match="no prompts"):
        llm.embed("Hi", prompt_name="query")
