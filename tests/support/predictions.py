"""Opens a family with its predictor, and holds its guesses against transformers'."""

import json
from contextlib import ExitStack, closing

import pytest

from support.decoding import open_context, rows_for
from support.family_files import family_gguf
from support.hf_families import FAMILIES
from surefoot.native.context import Output
from surefoot.native.model_file import ModelFile

PREDICTING = [
    "qwen35",
    "qwen35moe",
    "gemma4",
    "gemma4-moe",
    "glm4-moe-lite",
    "glm4moe",
    "qwen3next",
]


def assistant_of(name):
    """None if the model's own file has its predictor."""
    return FAMILIES[name].predictions() / "assistant.gguf" if "gemma" in name else None


def open_predicting(name, path=None, predictor=None, **settings):
    with ExitStack() as stack:
        if predictor := predictor or assistant_of(name):
            settings["predictor"] = stack.enter_context(closing(ModelFile(predictor)))
        settings = {"context_length": 256, "predicts": True} | settings
        return open_context(path or family_gguf(name), **settings)


def expected_guesses(name):
    """For each number of the family's tokens: what follows them and one more."""
    saved = json.loads((FAMILIES[name].predictions() / "guesses.json").read_text())
    return {int(length): guesses for length, guesses in saved.items()}


def evaluate(context, sequence, tokens):
    """As a prompt, which wants only its last logits."""
    rows = rows_for(sequence, tokens, context.sequence_length(sequence), Output.NONE)
    return context.decode([*rows[:-1], (*rows[-1][:3], Output.LOGITS)]).logits


def assert_guesses(context, sequence, tokens, expected):
    guesses = context.predict(sequence, tokens, len(expected))
    assert [guess.token for guess in guesses] == [token for token, _ in expected]
    logits = [logit for _, logit in expected]
    assert [guess.logit for guess in guesses] == pytest.approx(logits, rel=0.01)


def assert_guesses_as_transformers(context, name):
    tokens, growing = FAMILIES[name].tokens(), context.create_sequence()
    for length, expected in expected_guesses(name).items():
        evaluate(context, growing, tokens[context.sequence_length(growing) : length])
        assert_guesses(context, growing, [tokens[length]], expected)
        assert context.sequence_length(growing) == length
    evaluate(context, whole := context.create_sequence(), tokens[:length])
    assert_guesses(context, whole, [tokens[length]], expected)
