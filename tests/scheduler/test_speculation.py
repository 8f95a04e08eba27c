"""Guesses save calls, and change nothing."""

import pickle
import statistics
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, strategies

from support.decoding import assert_same_bits, random_tokens
from support.family_files import family_gguf
from support.replies import NO_END, VISIBLE, saying, text_of
from support.scheduling import load_with_least_cache, record_batches, varied_requests
from support.sizes import full
from support.tiny_bert import TinyBert
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, ModelNotFoundError, StateError
from surefoot.llama_grammar import LlamaGrammar
from surefoot.llama_speculative import LlamaPromptLookupDecoding
from surefoot.scheduler.speculation.costs import MeasuredCosts

PROMPT = random_tokens(30)
# Any text that says this can be guessed from it.
QUOTED = bytes(range(40, 120))

pytestmark = pytest.mark.usefixtures("untimed")


@pytest.fixture
def untimed(monkeypatch):
    """Depths then follow from the costs that are assumed at first."""
    monkeypatch.setattr(MeasuredCosts, "learn", lambda *_: None)


@pytest.fixture
def plain(tiny_path):
    with Llama(tiny_path, device="cpu", speculate=False) as model:
        yield model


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
    plain = Llama(tiny_path, device="cpu", logits_all=True, speculate=False)
    expected = plain(PROMPT, **options)
    draft = knowing([*plain.eval_tokens, *range(20)], wrong_at)
    llm = Llama(tiny_path, device="cpu", logits_all=True, draft_model=draft)
    assert llm(PROMPT, **options)["choices"] == expected["choices"]
    assert llm.save_state().llama_state == plain.save_state().llama_state
    assert_same_bits(llm.scores, plain.scores)


@pytest.mark.parametrize("wrong_at", [(), range(0, 512, 7), range(0, 512, 37)], ids=str)
@pytest.mark.parametrize(
    "family", ["qwen35", "gemma4", *map(full, ["lfm3", "nemotron-h-latent", "deepseek-v3"])]
)
def test_so_are_those_of_recurrent_layers_and_windows(monkeypatch, family, wrong_at):
    """The reply stops among right guesses, which reach into a new page."""

    def outcome(llm):
        ended = dict.fromkeys(llm.core_model.tokenizer.end_tokens, -np.inf)
        stop = lambda ids, _: len(ids) == 166  # noqa: E731
        reply = llm(PROMPT, seed=1, logit_bias=ended, stopping_criteria=stop, logprobs=1)
        state = llm.save_state()
        return reply["choices"], reply["usage"], state.llama_state, state.scores.tobytes()

    options = {"device": "cpu", "n_threads": 1, "speculate": False}
    expected = outcome(plain := Llama(family_gguf(family), **options))
    draft = knowing([*plain.eval_tokens, *range(40)], wrong_at)
    batches = record_batches(monkeypatch)
    assert outcome(Llama(family_gguf(family), draft_model=draft, **options)) == expected
    assert len(batches) < 80


def test_a_recurrent_conversation_takes_the_same_checkpoints():
    def state(speculate):
        llm = Llama(family_gguf("qwen35"), device="cpu", n_threads=1, speculate=speculate)
        prompt = list(QUOTED)
        for length, added in (30, 3), (45, 40), (20, 20), (33, 3):
            stream = llm(prompt, logits_processor=saying(QUOTED), stream=True)
            assert len(list(islice(stream, length))) == length
            stream.close()
            prompt = llm.eval_tokens + random_tokens(added)
        return llm.save_state().llama_state

    assert state(True) == state(False)


def test_a_reply_that_quotes_its_prompt_takes_few_steps(llm, plain, monkeypatch):
    edited = QUOTED[:30] + b"!" + QUOTED[31:55] + b"#$%" + QUOTED[57:]
    batches = record_batches(monkeypatch)
    assert text_of(plain(list(QUOTED), logits_processor=saying(edited))) == edited.decode()
    assert {len(rows) for rows in batches[-len(edited) :]} == {1}
    batches.clear()
    assert text_of(llm(list(QUOTED), logits_processor=saying(edited))) == edited.decode()
    assert len(batches) < len(edited) / 3


def test_a_reply_that_cannot_be_guessed_wastes_few_rows(llm, monkeypatch):
    batches = record_batches(monkeypatch)
    llm(PROMPT, seed=1, temperature=100, top_k=0, max_tokens=400, logit_bias=NO_END)
    assert sum(map(len, batches[1:])) < 1.03 * 400


def test_several_replies_take_guesses_in_one_step(llm, monkeypatch):
    texts = [QUOTED, QUOTED[::-1]]
    batches = record_batches(monkeypatch)
    replies = llm.batch([{"prompt": list(t), "logits_processor": saying(t)} for t in texts])
    assert [text_of(reply).encode() for reply in replies] == texts
    assert len(batches) < len(QUOTED) / 2
    generating = [rows for rows in batches if rows[0][2] >= len(QUOTED)]
    assert any(len(rows) > 8 and len({row[0] for row in rows}) == 2 for rows in generating)


def steps_to_say(llm, text, monkeypatch):
    batches = record_batches(monkeypatch)
    assert text_of(llm([1], logits_processor=saying(text))) == text.decode()
    return len(batches)


def test_earlier_replies_are_guessed_from_until_a_reset(llm, monkeypatch):
    assert steps_to_say(llm, QUOTED, monkeypatch) == len(QUOTED) + 1
    assert steps_to_say(llm, QUOTED[5:], monkeypatch) < len(QUOTED) / 4
    llm.reset()
    assert steps_to_say(llm, QUOTED, monkeypatch) == len(QUOTED) + 1


def test_but_not_where_they_may_be_other_users(llm, monkeypatch):
    llm.core_model.scheduler.keep_conversations(8)
    assert [steps_to_say(llm, QUOTED, monkeypatch) for _ in range(2)] == [len(QUOTED) + 1] * 2


def test_text_that_a_grammar_forces_is_guessed(llm, plain, monkeypatch):
    grammar = LlamaGrammar.from_string('root ::= [0-9] "abcdefghijklm" [0-9] "NOPQRSTUVWXYZ"')
    expected = text_of(plain([1], grammar=grammar, seed=1))
    batches = record_batches(monkeypatch)
    assert text_of(llm([1], grammar=grammar, seed=1)) == expected
    assert len(batches) < len(expected) / 2


def test_a_stream_runs_no_further_than_it_is_read(llm, plain):
    def views(model):
        stream = model(list(QUOTED), logits_processor=saying(QUOTED), stream=True)
        seen = [(model.n_tokens, model.scores[-1].tobytes()) for _ in islice(stream, 50)]
        stream.close()
        return seen, model.save_state().llama_state

    assert views(llm) == views(plain)


def test_right_guesses_save_calls_and_wrong_ones_stay_few(plain, monkeypatch):
    llm = plain  # Only its draft guesses.
    options = {"seed": 1, "max_tokens": 200, "logit_bias": NO_END}
    llm(PROMPT, **options)
    tokens, batches = llm.eval_tokens, record_batches(monkeypatch)
    llm.draft_model = knowing(tokens)
    llm(PROMPT, **options)
    assert len(batches) < 16
    batches.clear()
    llm.draft_model = knowing(tokens, wrong_at=range(512))
    llm(PROMPT, **options)
    assert max(map(len, batches)) == 4
    assert statistics.median(map(len, batches)) == 1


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


def test_a_draft_by_its_path(tiny_path, plain):
    options = {"temperature": 0, "max_tokens": 40}
    expected = text_of(plain(PROMPT, **options))
    with Llama(tiny_path, device="cpu", speculate=False, draft_model=tiny_path) as first:
        llm = pickle.loads(pickle.dumps(first))
        draft = first.core_model.draft
    with pytest.raises(StateError, match="closed"):
        draft.runner.evaluate([5])
    assert text_of(llm(PROMPT, **options)) == expected
    drafted = llm.core_model.draft.scheduler.default
    assert len(drafted.tokens) > len(PROMPT)
    llm.draft_model = None
    llm([1, 2], **options)
    assert drafted.tokens[: len(PROMPT)] == PROMPT
    llm.draft_model = "another.gguf"
    with pytest.raises(InvalidArgumentError, match=r"given to Llama\(\)"):
        llm(PROMPT)
    with pytest.raises(ModelNotFoundError, match=r"small\.gguf"):
        Llama(tiny_path, draft_model=tiny_path.with_name("small.gguf"))


@pytest.mark.parametrize("load", [str, Llama])
def test_a_draft_with_another_vocabulary_is_refused(tmp_path, tiny_path, load):
    model = TinyModel("F32", SMALL)
    tokens = model.metadata["tokenizer.ggml.tokens"]
    tokens[65], tokens[66] = tokens[66], tokens[65]
    draft = load(model.write(tmp_path / "draft.gguf"))
    with pytest.raises(InvalidArgumentError, match="another vocabulary: its token 65 is b'B'"):
        Llama(tiny_path, device="cpu", draft_model=draft)


def test_an_embedding_model_is_no_draft(tmp_path, tiny_path):
    with pytest.raises(InvalidArgumentError, match="draft_model cannot generate text"):
        Llama(tiny_path, draft_model=TinyBert().write(tmp_path / "bert.gguf"))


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


def test_a_draft_that_is_closed_is_named(tiny_path, plain):
    with Llama(tiny_path, device="cpu", draft_model=plain) as llm:
        plain.close()
        with pytest.raises(StateError, match="draft_model is closed"):
            llm(PROMPT)
