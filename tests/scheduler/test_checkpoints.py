"""Prefix reuse, replay and saved states for models that cannot go back to just any token."""

import numpy as np
import pytest

from support.decoding import assert_same_bits, random_tokens
from support.family_files import family_gguf
from support.replies import text_of
from support.scheduling import load_with_least_cache, record_batches
from support.sizes import full
from surefoot import Llama
from surefoot.llama_cache import LlamaDiskCache
from surefoot.llama_speculative import LlamaPromptLookupDecoding

SYSTEM = random_tokens(200, seed=7)
ENDING = 12  # Of a prompt, which a recurrent model evaluates again.


@pytest.fixture(params=["qwen35", "gemma4", full("lfm3"), full("nemotron-h-latent")])
def path(request):
    return family_gguf(request.param)


def load(path, **options):
    return Llama(path, device="cpu", n_threads=1, **options)


def request(llm, prompt, length=120):
    bias = dict.fromkeys(llm.core_model.tokenizer.end_tokens, -np.inf)
    return {"prompt": prompt, "max_tokens": length, "seed": 1, "logit_bias": bias}


def fresh_reply(path, prompt, length=120):
    with load(path) as llm:
        return text_of(llm(**request(llm, prompt, length)))


@pytest.fixture
def cost(monkeypatch, path):
    """Checks a reply against a fresh model's, and gives how much of its prompt was evaluated."""
    batches = record_batches(monkeypatch)

    def measure(llm, prompt):
        expected = fresh_reply(path, prompt)
        batches.clear()
        assert text_of(llm(**request(llm, prompt))) == expected
        return sum(row[2] < len(prompt) for rows in batches for row in rows)

    return measure


def test_asking_again_costs_only_the_ending(path, cost):
    with load(path) as llm:
        assert cost(llm, SYSTEM) == len(SYSTEM)
        assert cost(llm, SYSTEM) <= ENDING
        assert cost(llm, SYSTEM) <= ENDING


def test_a_chat_that_drops_each_ending_and_reply_costs_only_its_new_turn(path, cost):
    with load(path) as llm:
        prompt = SYSTEM
        cost(llm, prompt)
        for turn in range(6):
            prompt = prompt[:-5] + random_tokens(30, seed=turn)
            assert cost(llm, prompt) <= 30 + ENDING


def test_a_common_start_is_learned(path, cost):
    with load(path) as llm:
        costs = [cost(llm, SYSTEM + random_tokens(150, seed)) for seed in range(6)]
    assert costs == [350, 350, 150, 150, 150, 150]


def test_a_batch_evaluates_its_common_start_once(path, monkeypatch):
    prompts = [SYSTEM + random_tokens(30, seed) for seed in range(5)]
    expected = [fresh_reply(path, prompt, 10) for prompt in prompts]
    batches = record_batches(monkeypatch)
    with load(path) as llm:
        replies = llm.batch([request(llm, prompt, 10) for prompt in prompts])
    assert [text_of(reply) for reply in replies] == expected
    assert sum(row[2] < 128 for rows in batches for row in rows) == 128


def test_requests_that_do_not_fit_together_are_replayed(path):
    prompts = [random_tokens(100, seed) for seed in range(4)]
    with load_with_least_cache(path) as llm:
        replies = llm.batch([request(llm, prompt) for prompt in prompts])
    assert [text_of(reply) for reply in replies] == [fresh_reply(path, each) for each in prompts]


def test_rewinding_by_hand_replays_what_it_must(path):
    with load(path) as llm, load(path) as fresh:
        llm.eval(SYSTEM + SYSTEM)
        llm.n_tokens = 90
        state = llm.save_state()
        fresh.eval([*SYSTEM[:90], 5])
        for _ in range(2):
            llm.eval([5])
            assert_same_bits(llm.scores[-1], fresh.scores[-1])
            llm.load_state(state)


def test_a_saved_state_carries_on_in_another_model(path, cost):
    with load(path) as llm:
        cost(llm, SYSTEM)
        state = llm.save_state()
    with load(path) as llm:
        llm.load_state(state)
        assert cost(llm, [*state.input_ids.tolist(), 5, 6]) == 2
        llm.load_state(state)
        assert cost(llm, [*SYSTEM[:-3], 5, 6]) <= ENDING


def test_a_disk_cache_keeps_checkpoints(path, cost, tmp_path):
    with load(path) as llm:
        llm.set_cache(LlamaDiskCache(tmp_path))
        cost(llm, SYSTEM)
        cost(llm, random_tokens(100, seed=3))
        assert cost(llm, SYSTEM[:-3] + random_tokens(20)) <= 20 + ENDING


def test_guessing_changes_no_reply(path):
    prompt = SYSTEM[:20] * 10
    with load(family_gguf("qwen35")) as recurrent:
        drafts = [
            LlamaPromptLookupDecoding(),
            lambda ids: recurrent.core_model.runner.draft([*map(int, ids)], 3),
        ]
        for draft in drafts:
            with load(path, draft_model=draft) as llm:
                assert text_of(llm(**request(llm, prompt, 40))) == fresh_reply(path, prompt, 40)
