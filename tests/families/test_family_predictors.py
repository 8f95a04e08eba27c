"""Layers for multi-token prediction guess as transformers' do, and change no result."""

import shutil

import numpy as np
import pytest

from support.decoding import PAGE, assert_same_bits, extend, logits_of, open_context, random_tokens
from support.family_files import family_gguf, read_contents
from support.hf_families import FAMILIES, cases, peer_ggufs
from support.hf_releases import edited_tensors
from support.predictions import (
    PREDICTING,
    assert_guesses,
    assert_guesses_as_transformers,
    assistant_of,
    evaluate,
    expected_guesses,
    open_predicting,
)
from support.replies import NO_END
from support.scheduling import record_batches
from support.sizes import full
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, UnsupportedModelError
from surefoot.native.context import Output, Weights
from surefoot.scheduler.speculation.costs import MeasuredCosts
from surefoot.store import convert_model
from surefoot.store.opening import open_model_file
from surefoot.store.summary import summarize, weight_bytes_per_token

BOTH_KINDS = ["qwen35", "gemma4"]
WITH_LATENTS = [*BOTH_KINDS, full("glm4-moe-lite")]


@pytest.mark.parametrize("name", cases(PREDICTING))
def test_guesses_are_those_of_transformers(name):
    assert_guesses_as_transformers(open_predicting(name), name)


@pytest.mark.parametrize("weights", [Weights.COPY, Weights.MAPPED])
def test_wherever_the_weights_lie(weights):
    assert_guesses_as_transformers(open_predicting("gemma4", weights=weights), "gemma4")


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "glm4-moe-lite", "glm4moe", "qwen3next"])
def test_files_from_llama_cpps_converter(name):
    whole, bare, head = (
        peer_ggufs([FAMILIES[name]], *options)[0] for options in ([], ["--no-mtp"], ["--mtp"])
    )
    assert not open_predicting(name, bare).has_predictor
    assert_guesses_as_transformers(open_predicting(name, whole), name)
    assert_guesses_as_transformers(open_predicting(name, bare, head), name)
    with Llama(bare, draft_model=head) as llm:
        assert llm.core_model.context.has_predictor


@pytest.mark.parametrize("name", WITH_LATENTS)
def test_outputs_and_saved_sequences_are_the_same_without(name):
    tokens, results = FAMILIES[name].tokens(), []
    for context in open_predicting(name), open_context(family_gguf(name), context_length=256):
        logits = evaluate(context, sequence := context.create_sequence(), tokens[:100])
        context.predict(sequence, [5], 40)
        kinds = Output.HIDDEN, Output.NONE, Output.LOGITS, Output.HIDDEN
        mixed = context.decode([(sequence, 7, 100 + at, kind) for at, kind in enumerate(kinds)])
        outputs = np.concatenate([each.ravel() for each in (logits, mixed.logits, mixed.hidden)])
        results.append((outputs, context.export_sequence(sequence)))
    assert_same_bits(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]


@pytest.mark.parametrize("name", WITH_LATENTS)
def test_after_a_wrong_guess(name):
    """A recurrent model has then lost the right ones too."""
    context, tokens = open_predicting(name), FAMILIES[name].tokens()
    evaluate(context, sequence := context.create_sequence(), tokens[:60])
    context.mark_sequence(sequence)
    extend(context, sequence, [*tokens[60:64], 9, 9])
    kept = context.truncate_sequence(sequence, 64)
    assert kept == (60 if context.is_recurrent else 64)
    assert_guesses(context, sequence, tokens[kept:65], expected_guesses(name)[64])
    assert context.predict(sequence, [8, 8], 1) == []


def test_forks_and_checkpoints_keep_what_it_needs():
    context, tokens = open_predicting("qwen35"), FAMILIES["qwen35"].tokens()
    expected = expected_guesses("qwen35")
    evaluate(context, sequence := context.create_sequence(), tokens[:20])
    context.checkpoint_sequence(sequence)
    evaluate(context, sequence, tokens[20:149])
    fork = context.fork_sequence(sequence)
    assert context.truncate_sequence(fork, 30) == 20
    assert_guesses(context, fork, [tokens[20]], expected[20])
    evaluate(context, fork, random_tokens(90))
    assert_guesses(context, sequence, [tokens[149]], expected[149])


@pytest.mark.parametrize("name", WITH_LATENTS)
def test_it_needs_a_hidden_state_and_room_in_the_context(name):
    context = open_predicting(name)
    sequence = context.create_sequence()
    assert context.predict(sequence, [5], 3) == []
    evaluate(context, sequence, random_tokens(252))
    restored = context.import_sequence(context.export_sequence(sequence))
    assert context.predict(restored, [5], 3) == []
    evaluate(context, restored, [5])
    assert len(context.predict(restored, [5], 8)) == 2
    with pytest.raises(InvalidArgumentError, match="out of range"):
        context.predict(restored, [context.vocab_size], 1)


def test_guessing_keeps_no_pages():
    context = open_predicting("qwen35")
    evaluate(context, sequence := context.create_sequence(), random_tokens(PAGE))
    assert len(context.predict(sequence, [5], 4)) == 4
    assert context.cached_positions() == PAGE


@pytest.mark.parametrize(
    "tensors",
    [
        {"blk.4.attn_v.weight": np.full((128, 64), 1e30, np.float32)},
        {"blk.4.nextn.shared_head_norm.weight": np.full(64, 3e38, np.float32)},
        {"blk.4.nextn.enorm.weight": None},
        {"blk.4.attn_q.weight": np.ones(8, np.float32)},
    ],
    ids=["huge values", "huge result", "missing", "misfit"],
)
def test_a_bad_one_in_the_models_file_only_guesses_nothing(write, tensors):
    path = write(read_contents(family_gguf("qwen35")).with_tensors(tensors))
    context, tokens = open_predicting("qwen35", path), FAMILIES["qwen35"].tokens()
    got = extend(context, sequence := context.create_sequence(), tokens)
    assert context.predict(sequence, [5], 2) == []
    assert_same_bits(got, logits_of(open_context(family_gguf("qwen35")), tokens))


def test_it_is_not_counted_among_the_layers_or_the_weights_that_a_token_reads(write):
    def counts(path):
        with open_model_file(path) as file:
            return summarize(path, file).layers, weight_bytes_per_token(file)

    path = family_gguf("qwen35")
    assert counts(path) == counts(write(read_contents(path).without_predictor()))


def test_a_checkpoint_with_only_a_part_of_one_converts_without(tmp_path):
    folder = shutil.copytree(FAMILIES["qwen35"].folder(), tmp_path / "model")
    with edited_tensors(folder) as tensors:
        del tensors["mtp.fc.weight"]
    path = convert_model(folder, output=tmp_path / "model.gguf", progress=False, vision=False)
    assert read_contents(path).settings["block_count"] == 4
    assert not open_predicting("qwen35", path).has_predictor


@pytest.mark.parametrize("name", BOTH_KINDS)
def test_replies_take_its_guesses_and_are_unchanged(name, monkeypatch):
    monkeypatch.setattr(MeasuredCosts, "learn", lambda *_: None)
    options = {"max_tokens": 30, "seed": 1, "temperature": 2, "logit_bias": NO_END}
    prompts = [random_tokens(20, seed) for seed in range(2)]
    with Llama(family_gguf(name), speculate=False) as plain:
        assert not plain.core_model.context.has_predictor
        expected = [reply["choices"] for reply in plain.batch(prompts, **options)]
    with Llama(family_gguf(name), draft_model=assistant_of(name)) as llm:
        context, guessed = llm.core_model.context, []
        predict = context.predict

        def recording(sequence, *arguments):
            guesses = predict(sequence, *arguments)
            guessed.extend((sequence, guess.token) for guess in guesses)
            return guesses

        monkeypatch.setattr(context, "predict", recording)
        batches = record_batches(monkeypatch)
        assert [reply["choices"] for reply in llm.batch(prompts, **options)] == expected
    assert len({sequence for sequence, _ in guessed}) == 2
    assert set(guessed) <= {row[:2] for rows in batches for row in rows}


@pytest.mark.parametrize("name", ["gemma4", "gemma4-moe"])
def test_an_assistants_checkpoint_converts_as_in_llama_cpp(name, tmp_path):
    folder = FAMILIES[name].predictions() / "assistant"
    path = convert_model(folder, output=tmp_path / "a.gguf", weight_format="f32", progress=False)
    ours, theirs = read_contents(path), read_contents(assistant_of(name))
    assert ours.tensors.keys() == theirs.tensors.keys()
    assert {key: ours.settings.get(key) for key in theirs.settings} == theirs.settings
    assert_guesses_as_transformers(open_predicting(name, predictor=path), name)
    with Llama(family_gguf(name), draft_model=folder) as llm:
        assert "multi-token prediction" in str(llm.placement)


def test_an_assistant_is_no_model_and_serves_only_its_own():
    assistant = assistant_of("gemma4")
    with pytest.raises(UnsupportedModelError, match="give this file as draft_model"):
        Llama(assistant)
    for other, cause in ("qwen35", "the model's is qwen35"), ("gemma4-moe", "heads or window"):
        with pytest.raises(InvalidArgumentError, match=f"draft_model cannot guess.*{cause}"):
            Llama(family_gguf(other), draft_model=assistant)
