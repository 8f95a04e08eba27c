"""`score`, against transformers and against the logprobs of an echoed prompt."""

import asyncio
import itertools
import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from reliability.cache_kinds import KINDS, assert_holds_nothing, write_kind
from support.decoding import random_tokens
from support.interrupts import interrupt_at
from support.scheduling import load_with_least_cache, record_batches
from support.sizes import full
from support.tiny_bert import TinyBert
from support.tiny_gguf import END_OF_TEXT
from surefoot import AsyncLlama, Llama, LlamaRAMCache
from surefoot.errors import (
    ContextOverflowError,
    DeviceError,
    DeviceWarning,
    InvalidArgumentError,
    UnsupportedFeatureError,
)
from surefoot.llama_chat_format import (
    ChatFormatterResponse,
    chat_formatter_to_chat_completion_handler,
)
from surefoot.model.scoring import ScoreRequest
from surefoot.native.context import Context, Output
from surefoot.scheduler import batching
from surefoot.scheduler.failover import Failover
from surefoot.store import convert_model

PROMPT = random_tokens(100)
CHOICES = [[7], [8], [7, 9], [7, 10], [7, 9], random_tokens(5, seed=1), random_tokens(140, seed=2)]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module", params=KINDS)
def path(request, tmp_path_factory):
    return write_kind(request.param, tmp_path_factory.mktemp("kinds"))


@pytest.fixture(scope="module")
def spm(tmp_path_factory):
    """A model whose tokenizer puts a space in front of a text."""
    from support.hf_models import make_llama_folder

    folder = make_llama_folder(tmp_path_factory.mktemp("spm") / "model", tokenizer="spm")
    with Llama(convert_model(folder, folder / "m.gguf", progress=False), device="cpu") as model:
        yield model


def echoed(llm, prompt, choice):
    """The logprobs of the choice's tokens."""
    reply = llm([*prompt, *choice], max_tokens=1, echo=True, logprobs=0)
    table = reply["choices"][0]["logprobs"]["token_logprobs"]
    end = len(table) - reply["usage"]["completion_tokens"]
    return table[end - len(choice) : end]


def row_count(batches):
    return sum(map(len, batches))


def test_scores_are_those_of_an_echo_and_the_prompt_is_evaluated_once(path, monkeypatch):
    with Llama(path, device="cpu", n_ctx=256) as llm:
        expected = [echoed(llm, PROMPT, choice) for choice in CHOICES]
        llm.reset()
        batches = record_batches(monkeypatch)
        assert llm.score(PROMPT, CHOICES, per_token=True) == expected
        assert row_count(batches) == len(PROMPT) + 1 + 4 + 139
        with_logits = [row[2] for rows in batches for row in rows if row[3] == Output.LOGITS]
        assert min(with_logits) == len(PROMPT) - 1

        batches.clear()
        assert llm.score(PROMPT, CHOICES[:2]) == [each for [each] in expected[:2]]
        assert row_count(batches) <= 12, "Recurrent layers go back to a checkpoint"
        assert llm.score(PROMPT, iter(CHOICES)) == list(map(math.fsum, expected))
        assert llm.eval_tokens == PROMPT
        assert_holds_nothing(llm)


def test_many_choices_share_steps_and_take_bounded_memory(llm, monkeypatch):
    monkeypatch.setattr(batching, "CALL_SECONDS", 1000)
    choices = [[first, second, 3, 4] for first in range(100) for second in range(4)]
    batches = record_batches(monkeypatch)
    scores = llm.score(PROMPT, choices)
    assert row_count(batches) == len(PROMPT) + 3 * len(choices)
    assert len(batches) < len(choices) / 15
    assert max(len(rows) for rows in batches if rows[0][2] >= 100) <= batching.MOST_LOGIT_ROWS
    assert scores[-1] == math.fsum(echoed(llm, PROMPT, choices[-1]))


@pytest.mark.full
def test_memory_does_not_grow_as_choices_times_the_prompt(llm):
    prompt, choices = random_tokens(400), [[a, b, 5] for a in range(100) for b in range(50)]
    tracemalloc.start()
    llm.score(prompt, choices)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(prompt) * len(choices) / 3


def test_a_cache_too_small_for_the_forks(path):
    choices = [random_tokens(3 + 12 * seed, seed) for seed in range(6)]
    with Llama(path, device="cpu", n_ctx=256) as roomy, load_with_least_cache(path) as llm:
        assert llm.score(PROMPT, choices) == roomy.score(PROMPT, choices)
        assert_holds_nothing(llm)


def test_branches_are_evicted_before_their_prompt(tiny_path, monkeypatch):
    choices, batches = [[first, 1, 2] for first in range(20)], record_batches(monkeypatch)
    load_with_least_cache(tiny_path).score(PROMPT, choices)
    assert row_count(batches) == len(PROMPT) + 2 * len(choices)


def test_after_a_gpu_fails_the_prompt_is_evaluated_again_only_once(path, monkeypatch):
    llm, choices = Llama(path, device="cpu"), [[first, 1, 2] for first in range(100)]
    expected = llm.score(PROMPT, choices)
    llm.reset()
    batches, faults = record_batches(monkeypatch), [DeviceError("It fell off the bus")]
    decode = Context.decode

    def failing(context, rows):
        if faults and row_count(batches) > len(PROMPT):
            raise faults[0]
        return decode(context, rows)

    monkeypatch.setattr(Context, "decode", failing)
    monkeypatch.setattr(Failover, "is_gpu_fault", lambda *_: faults.pop())
    monkeypatch.setattr(Failover, "is_retry_due", lambda *_, **__: False)
    with pytest.warns(DeviceWarning, match="carries on from the CPU"):
        assert llm.score(PROMPT, choices) == expected
    assert sum(row[2] == 0 for rows in batches for row in rows) == 2


def test_the_prompt_cache_is_used(llm, monkeypatch):
    llm.set_cache(LlamaRAMCache())
    expected = llm.score(PROMPT, CHOICES[:3])
    llm.reset()
    batches = record_batches(monkeypatch)
    assert asyncio.run(AsyncLlama(llm).score(PROMPT, CHOICES[:3])) == expected
    assert row_count(batches) == 2


def test_beside_other_requests(tiny_path):
    llm = Llama(tiny_path, device="cpu", logits_all=True)

    def ask(seed):
        prompt = PROMPT[:80] + random_tokens(5, seed)
        return llm.score(prompt, CHOICES[:6]), llm(prompt, max_tokens=4, seed=1)["choices"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(8))) == list(map(ask, range(8)))
    assert_holds_nothing(llm)


@pytest.mark.parametrize("stride", [211, full(3)])
def test_an_interrupt_anywhere_spares_another_call(path, stride):
    llm, prompt, choices = Llama(path, device="cpu", n_threads=1), PROMPT[:20], CHOICES[:6]
    expected = llm.score(prompt, choices, per_token=True)
    for chance in itertools.count(0, stride):
        llm.reset()
        other = llm.core_model.score(ScoreRequest(prompt, choices))
        other.poll()
        with interrupt_at(chance) as raised:
            assert llm.score(prompt, choices, per_token=True) == expected
        assert other.run()[0].values == expected, raised
        if not raised:
            break
    assert_holds_nothing(llm)


def assert_scored_as_whole_texts(llm, prompt, choices, shared):
    """`shared` is the part of the prompt whose tokens no choice changes."""
    start = llm.tokenize(shared, special=True)
    wholes = [llm.tokenize(prompt + choice, special=True) for choice in choices]
    assert all(whole[: len(start)] == start for whole in wholes)
    expected = [echoed(llm, start, whole[len(start) :]) for whole in wholes]
    assert llm.score(prompt, choices, per_token=True) == expected


@pytest.mark.full
@pytest.mark.parametrize("before", ["", "It is one of the things that are in the list. " * 6])
def test_sentencepiece_puts_no_space_before_a_choice(spm, before):
    assert_scored_as_whole_texts(spm, f"{before}of the", [" the", ", and"], f"{before}of the")
    assert_scored_as_whole_texts(spm, f"{before}of ", ["the", "7"], f"{before}of")
    assert_scored_as_whole_texts(spm, f"{before}of th", ["e", " and"], f"{before}of")
    ids = spm.tokenize(f"{before}of the")
    assert spm.score(ids, [" the", ", and"]) == spm.score(f"{before}of the", [" the", ", and"])


@pytest.mark.full
@pytest.mark.parametrize("before", ["", "Words, 数字 and 123. " * 20, "=" * 1001])
def test_a_choice_that_merges_with_the_prompt(smollm_f16, before):
    llm, start = Llama(smollm_f16), f"{before}\nThe capital is"
    assert_scored_as_whole_texts(llm, start, [" Paris", " New York", "."], start)
    assert_scored_as_whole_texts(llm, f"{start} ", ["Paris", "7"], start)
    assert_scored_as_whole_texts(llm, f"{start} ", ["6", "7"], f"{start} ")
    assert_scored_as_whole_texts(llm, f"{start} Par", ["is", "ma"], start)
    assert_scored_as_whole_texts(llm, start, [" Paris<|im_end|>"], start)
    with pytest.raises(InvalidArgumentError, match="merges with the prompt's first token"):
        llm.score("Par", ["is"])


@pytest.mark.full
def test_against_transformers(smollm_repo, smollm_f16):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm_repo)
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm_repo, dtype=torch.float32)
    chat = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, tokenize=False)
    choices = ["Paris", "The capital of France is Paris.", "Rome, I think"]
    llm, expected = Llama(smollm_f16), []
    for choice in choices:
        ids, start = tokenizer.encode(chat + choice), len(tokenizer.encode(chat))
        with torch.no_grad():
            table = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        expected.append(sum(table[at - 1, ids[at]].item() for at in range(start, len(ids))))
    assert llm.score(QUESTION, choices) == pytest.approx(expected, abs=0.02)
    assert llm.score(chat, choices) == llm.score(QUESTION, choices)


def test_an_empty_prompt_is_a_bos(llm):
    assert llm.score("", ["12"]) == llm.score([END_OF_TEXT], [list(b"12")])
    assert llm.score("1", []) == []


def test_messages_get_the_prompt_of_a_chat_and_their_choices_are_only_text(llm):
    llm.chat_format = "chatml"
    llm.create_chat_completion(QUESTION, max_tokens=1)
    prompt, marker = llm.eval_tokens, llm.tokenize("<|im_end|>")
    assert len(marker) > 1
    assert llm.score(QUESTION, ["1", "<|im_end|>"]) == llm.score(prompt, [list(b"1"), marker])


def test_messages_go_through_a_formatter_but_not_a_handler(llm):
    def formatter(messages, ending, **_):
        return ChatFormatterResponse(prompt=ending + messages[-1]["content"])

    llm.chat_handler = chat_formatter_to_chat_completion_handler(formatter)
    scores = llm.score(QUESTION, ["1"], chat_template_kwargs={"ending": "="})
    assert scores == llm.score(llm.tokenize("=" + QUESTION[0]["content"]), ["1"])
    llm.chat_handler = lambda **_: None
    with pytest.raises(UnsupportedFeatureError, match="give the prompt as text"):
        llm.score(QUESTION, ["1"])


@pytest.mark.parametrize(
    ("prompt", "choices", "error", "words"),
    [
        ("1", ["2", ""], InvalidArgumentError, r"is empty \(in choices\[1\]\)"),
        ("1", [[]], InvalidArgumentError, "is empty"),
        ("1", "yes", InvalidArgumentError, "choices must be a list"),
        ("1", [5, 6], InvalidArgumentError, "A choice must be a string or a list"),
        ("1", [[10**6]], InvalidArgumentError, "out of range"),
        ([], ["1"], InvalidArgumentError, "prompt has no tokens"),
        (None, ["1"], InvalidArgumentError, "prompt must be"),
        (QUESTION[0], ["1"], InvalidArgumentError, "prompt must be"),
        ([1] * 512, ["1"], ContextOverflowError, "shorten the prompt"),
        ([1] * 500, ["1", "1" * 13], ContextOverflowError, r"shorten the choice.*choices\[1\]"),
    ],
)
def test_bad_arguments(llm, prompt, choices, error, words):
    with pytest.raises(error, match=words):
        llm.score(prompt, choices)


def test_an_encoder_is_refused(tmp_path):
    with pytest.raises(UnsupportedFeatureError, match="embedding model"):
        Llama(TinyBert().write(tmp_path / "bert.gguf"), device="cpu").score("a", ["b"])
