"""Guesses save calls, and change nothing."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, strategies

from support.decoding import assert_same_bits, random_tokens
from support.replies import NO_END, VISIBLE, saying, text_of
from support.scheduling import load_with_least_cache, record_batches, varied_requests
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import InvalidArgumentError
from surefoot.llama_grammar import LlamaGrammar
from surefoot.llama_speculative import LlamaPromptLookupDecoding

PROMPT = random_tokens(30)


def knowing(tokens, wrong_at=()):
    """A draft model that knows how the text goes on, but for some places."""
    guesses = [(token + 1) % 256 if at in wrong_at else token for at, token in enumerate(tokens)]
    return lambda ids: np.array(guesses[len(ids) :], np.intc)


@pytest.mark.parametrize("wrong_at", [(), range(0, 512, 7), range(512)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"repeat_penalty": 1.3, "logprobs": 2, "echo": True},
        {"mirostat_mode": 2},
        {"stop": ["e", "t"], "seed": 4},
        {"grammar": LlamaGrammar.from_string('root ::= ("(" [a-z]{3} ")"){9}')},
        {"max_tokens": None},
    ],
    ids=["greedy", "scored", "mirostat", "stop", "grammar", "to the end of the context"],
)
def test_the_reply_and_the_state_are_unchanged(tiny_path, options, wrong_at):
    options = {"seed": 1, "max_tokens": 60, "logit_bias": VISIBLE} | options
    if "grammar" in options:
        del options["logit_bias"]
    plain = Llama(tiny_path, device="cpu", logits_all=True)
    expected = plain(PROMPT, **options)
    draft = knowing([*plain.eval_tokens, *range(20)], wrong_at)
    llm = Llama(tiny_path, device="cpu", logits_all=True, draft_model=draft)
    assert llm(PROMPT, **options)["choices"] == expected["choices"]
    assert llm.save_state().llama_state == plain.save_state().llama_state
    assert_same_bits(llm.scores, plain.scores)


def test_right_guesses_save_calls_and_wrong_ones_stay_few(llm, monkeypatch):
    options = {"seed": 1, "max_tokens": 200, "logit_bias": NO_END}
    llm(PROMPT, **options)
    tokens, batches = llm.eval_tokens, record_batches(monkeypatch)
    llm.draft_model = knowing(tokens)
    llm(PROMPT, **options)
    assert len(batches) < 12
    batches.clear()
    llm.draft_model = knowing(tokens, wrong_at=range(512))
    llm(PROMPT, **options)
    assert max(map(len, batches)) == 4


def test_callbacks_see_each_token_once(llm):
    seen = []

    def note(ids, _):
        seen.append(bytes(ids.tolist()))
        return False

    llm.draft_model = knowing(b"1234X6789")
    assert text_of(llm("1", logits_processor=saying("23456"), stopping_criteria=note)) == "23456"
    assert seen == [b"123456"[:length] for length in range(1, 7)]


def test_generate_uses_guesses_but_does_not_show_them(llm, monkeypatch):
    def talk():
        stream = llm.generate(PROMPT, temp=0)
        tokens = list(islice(stream, 20))
        assert llm.eval_tokens == PROMPT + tokens[:-1]
        tokens += [stream.send([1, 2]), *islice(stream, 20)]
        llm.eval([3])
        return tokens, llm.scores[-1].tolist(), next(stream)

    expected = talk()
    llm.draft_model = knowing(llm.eval_tokens)
    batches = record_batches(monkeypatch)
    assert talk() == expected
    assert len(batches) < 20


def test_streams_in_a_small_cache(tiny_path, llm):
    requests = varied_requests(3, prompt_length=100, max_tokens=150)
    guessing = load_with_least_cache(tiny_path, draft_model=lambda ids: [ids[-1]] * 9)
    streams = [guessing(**request, stream=True) for request in requests]
    starts = [list(islice(stream, 40)) for stream in streams]
    replies = [text_of([*start, *stream]) for start, stream in zip(starts, streams, strict=True)]
    assert replies == [text_of(llm(**request)) for request in requests]


def test_a_guess_that_computes_nan_fails_nothing(tmp_path, llm):
    model = TinyModel("F32", SMALL)
    model.tensors["token_embd.weight"].corrupt(np.nan, row=1)
    damaged = Llama(model.write(tmp_path / "m.gguf"), device="cpu", draft_model=lambda _: [1])
    [request] = varied_requests(1)
    assert text_of(damaged(**request)) == text_of(llm(**request))


@pytest.mark.parametrize(
    ("seed", "shape"),
    [(0, {}), (1, {}), (1, {"vocab_size": 270}), (1, {"vocab_size": 900, "context_length": 64})],
    ids=["the same", "other weights", "fewer tokens", "more tokens and a short context"],
)
def test_a_llama_drafts(tmp_path, tiny_path, llm, monkeypatch, seed, shape):
    path = TinyModel("F32", replace(SMALL, **shape), seed=seed).write(tmp_path / "draft.gguf")
    options = {"temperature": 0, "max_tokens": 100}
    expected = llm(PROMPT, **options)
    guessing = Llama(tiny_path, device="cpu", draft_model=Llama(path, device="cpu"))
    context, calls = guessing.core_model.runner.scheduler.context, []
    decode = context.decode
    monkeypatch.setattr(context, "decode", lambda rows: calls.append(rows) or decode(rows))
    assert guessing(PROMPT, **options)["choices"] == expected["choices"]
    assert seed or len(calls) < expected["usage"]["completion_tokens"] / 4


def test_a_llama_with_another_vocabulary_is_refused(tmp_path, tiny_path):
    model = TinyModel("F32", SMALL)
    tokens = model.metadata["tokenizer.ggml.tokens"]
    tokens[65], tokens[66] = tokens[66], tokens[65]
    draft = Llama(model.write(tmp_path / "draft.gguf"), device="cpu")
    with pytest.raises(InvalidArgumentError, match="another vocabulary: its token 65 is b'B'"):
        Llama(tiny_path, device="cpu", draft_model=draft)


@pytest.mark.parametrize("guesses", [[10**6], None, [1.5]])
def test_a_bad_guess_is_named(llm, guesses):
    llm.draft_model = lambda _: guesses
    with pytest.raises(InvalidArgumentError, match="draft_model gave a bad result"):
        llm(PROMPT, logit_bias=NO_END)


@given(
    strategies.lists(strategies.integers(0, 2), max_size=20),
    strategies.integers(1, 5),
    strategies.integers(0, 5),
)
def test_prompt_lookup(ids, longest, count):
    followers = [
        start + size
        for size in range(longest, 0, -1)
        for start in range(len(ids) - size)
        if ids[start : start + size] == ids[-size:]
    ]
    guesses = LlamaPromptLookupDecoding(longest, count)(np.array(ids, np.intc))
    assert guesses.tolist() == (ids[followers[0] :][:count] if followers else [])
