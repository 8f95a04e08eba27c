"""The finished conversations that a server's scheduler keeps."""

import numpy as np
import pytest

from support.decoding import random_tokens
from support.family_files import family_gguf
from support.replies import text_of
from support.scheduling import load_with_least_cache, record_batches
from surefoot import Llama
from surefoot.errors import DeviceError, DeviceWarning
from surefoot.llama_cache import LlamaRAMCache
from surefoot.llama_speculative import LlamaPromptLookupDecoding
from surefoot.scheduler.failover import Failover

ENDING = 12  # Of a prompt, which a recurrent model evaluates again.

pytestmark = pytest.mark.filterwarnings("ignore:n_ctx=1024 is more than")


@pytest.fixture(params=["plain", "qwen35", "gemma4"])
def path(request, tiny_path):
    return tiny_path if request.param == "plain" else family_gguf(request.param)


def load(path, **options):
    return Llama(path, device="cpu", n_threads=1, **{"n_ctx": 1024} | options)


def keeping(llm, count=8):
    llm.core_model.runner.scheduler.keep_conversations(count)
    return llm


def request(llm, prompt, length=20):
    bias = dict.fromkeys(llm.core_model.tokenizer.end_tokens, -np.inf)
    return {"prompt": prompt, "max_tokens": length, "seed": 1, "logit_bias": bias}


def kept(llm):
    return llm.core_model.runner.scheduler._pool.recents.sequences


@pytest.fixture
def cost(monkeypatch):
    """Checks a reply against a fresh model's, and gives how much of its prompt was evaluated."""
    batches = record_batches(monkeypatch)

    def measure(llm, prompt):
        with load(llm.model_path) as fresh:
            expected = text_of(fresh(**request(fresh, prompt)))
        batches.clear()
        assert text_of(llm(**request(llm, prompt))) == expected
        return sum(row[2] < len(prompt) for rows in batches for row in rows)

    return measure


@pytest.mark.parametrize("dropped", [0, 5])
def test_each_turn_costs_only_itself_and_replaces_the_last(path, cost, dropped):
    chats = [random_tokens(120, seed) for seed in range(3)]
    with keeping(load(path)) as llm:
        assert min(cost(llm, prompt) for prompt in chats) > 115
        for turn in range(3):
            chats = [each[: len(each) - dropped] + random_tokens(40, 10 + turn) for each in chats]
            assert max(cost(llm, prompt) for prompt in chats) <= 40 + ENDING
            assert len(kept(llm)) == 3


def test_short_questions_after_one_system_message_are_two_conversations(path, cost):
    system = random_tokens(100)
    with keeping(load(path)) as llm:
        cost(llm, [*system, 5, 6])
        first = kept(llm)[0].tokens
        cost(llm, [*system, 7, 8])
        assert cost(llm, [*first, 9]) == 1


def test_the_library_keeps_none(tiny_path, cost):
    with load(tiny_path) as llm:
        assert [cost(llm, random_tokens(100, seed)) for seed in (1, 2, 1)] == [100] * 3
        llm.batch([request(llm, random_tokens(100, seed)) for seed in range(4)])
        assert llm.core_model.runner.scheduler.context.cached_positions() == 128


@pytest.mark.parametrize(("count", "n_ctx"), [(2, 1024), (8, 256)])
def test_the_oldest_goes_beyond_either_bound(tiny_path, cost, count, n_ctx):
    with keeping(load(tiny_path, n_ctx=n_ctx), count) as llm:
        costs = [cost(llm, random_tokens(100, seed)) for seed in (1, 2, 1, 3, 1, 2)]
        assert costs == [100, 100, 1, 100, 1, 100]
        assert llm.core_model.runner.scheduler.context.cached_positions() == 2 * 128


def test_probes_and_embeddings_push_none_out(tiny_path, cost):
    with keeping(load(tiny_path, embedding=True), 1) as llm:
        cost(llm, random_tokens(100))
        llm("Hi", max_tokens=1)
        llm.embed("word " * 20)
        assert cost(llm, random_tokens(100)) == 1


def test_they_give_way_before_any_request(path, cost):
    """They would leave room for only one of the context's four pages."""
    with keeping(load_with_least_cache(path)) as llm:
        for seed in range(4):
            cost(llm, random_tokens(40, seed))
        assert cost(llm, random_tokens(230, seed=9)) == 230


def test_they_give_way_to_a_saved_state(tiny_path, cost):
    with keeping(load_with_least_cache(tiny_path)) as llm:
        llm.set_cache(LlamaRAMCache())
        assert [cost(llm, random_tokens(200, seed)) for seed in (1, 2, 1)] == [200, 200, 1]


def test_a_move_empties_them(path, cost, monkeypatch):
    with keeping(load(path)) as llm:
        cost(llm, random_tokens(100))
        scheduler = llm.core_model.runner.scheduler
        with pytest.warns(DeviceWarning):
            scheduler._move(lambda: scheduler._failover.leave_gpu(DeviceError("It failed")))
        monkeypatch.setattr(Failover, "is_retry_due", lambda *_, **__: False)
        assert kept(llm) == []
        assert cost(llm, random_tokens(100)) == 100


def test_a_reply_that_was_left_or_guessed_at_is_carried_on(path, cost):
    prompt = random_tokens(20) * 6
    with keeping(load(path, draft_model=LlamaPromptLookupDecoding())) as llm:
        stream = llm(**request(llm, prompt, 100), stream=True)
        next(stream)
        stream.close()
        assert cost(llm, [*kept(llm)[0].tokens, 5, 6]) == 2
