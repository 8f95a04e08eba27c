"""Requests that run together give the answers that they give alone."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, zip_longest

import numpy as np
import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.replies import VISIBLE, text_of
from support.scheduling import load_with_least_cache, record_batches, varied_requests
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import NumericError, StateError
from surefoot.scheduler import batching, reply_job


@pytest.fixture
def batches(monkeypatch):
    return record_batches(monkeypatch)


@pytest.fixture
def alone(tiny_path):
    """The answer of a model that has seen nothing else."""
    return lambda request: text_of(Llama(tiny_path, device="cpu", n_threads=1)(**request))


def read_in_turns(streams):
    rounds = list(zip_longest(*streams, fillvalue=[]))
    return [text_of(chunks) for chunks in zip(*rounds, strict=True)]


def most_sequences_in_a_batch(batches):
    return max(len({row[0] for row in rows}) for rows in batches)


def counting(calls):
    def process(ids, scores):
        calls.append(len(ids))
        return scores

    return process


def test_interleaved_streams_are_batched(llm, alone, batches):
    requests = varied_requests(5)
    assert read_in_turns([llm(**r, stream=True) for r in requests]) == list(map(alone, requests))
    assert most_sequences_in_a_batch(batches) == 5


def test_threads_are_batched(llm, alone, batches):
    requests = varied_requests(4, max_tokens=100)
    all_started = threading.Barrier(len(requests), timeout=60)

    def answer(request):
        # No thread can step far on its own before the others have joined.
        stream = llm(**request, stream=True)
        first = next(stream)
        all_started.wait()
        return text_of([first, *stream])

    with ThreadPoolExecutor(len(requests)) as pool:
        assert list(pool.map(answer, requests)) == list(map(alone, requests))
    assert most_sequences_in_a_batch(batches) == 4


@pytest.mark.parametrize("cache", ["ample", "least"])
def test_threads_doing_everything_at_once(llm, tiny_path, cache):
    shared = llm if cache == "ample" else load_with_least_cache(tiny_path)
    requests = varied_requests(12, prompt_length=100)

    def work(model, index):
        request = requests[index % len(requests)]
        match index % 5:
            case 0:
                return text_of(model(**request))
            case 1:
                return text_of(islice(model(**request, stream=True), 5))
            case 2:
                return list(islice(model.generate(request["prompt"], temp=0), 20))
            case 3:
                return model.reset(), model.placement[0].layers
        return text_of(model(**request, stream=True))

    with Llama(tiny_path, device="cpu") as serial, ThreadPoolExecutor(6) as pool:
        expected = [work(serial, index) for index in range(120)]
        assert list(pool.map(work, [shared] * 120, range(120))) == expected
    shared.reset()
    assert shared.placement[0].cache_bytes == 0


@pytest.mark.parametrize("shared", [0, 1, 64, 150, 200])
def test_a_common_prefix_is_reused(llm, alone, batches, shared):
    earlier = random_tokens(200)
    request = {"prompt": earlier[:shared] + [1] * (200 - shared), "seed": 1, "max_tokens": 20}
    expected = alone(request)
    llm(earlier, max_tokens=5)
    batches.clear()
    assert text_of(llm(**request)) == expected
    assert batches[0][0][2] == min(shared, 199)  # The last token is needed for its logits.


def test_a_long_prompt_does_not_hold_up_a_reply(llm, batches, monkeypatch):
    monkeypatch.setattr(batching, "CALL_SECONDS", 0)  # As on a very slow machine.
    monkeypatch.setattr(reply_job, "MOST_UNREAD_CHUNKS", 100)  # As if it were being read.
    stream = llm([1], logit_bias=VISIBLE, stream=True)
    next(stream)
    [[(replying, *_)]] = batches
    llm(random_tokens(300), max_tokens=1)
    assert len(batches) > 9
    assert max(map(len, batches)) <= batching.FEWEST_ROWS + batching.ROW_MULTIPLE
    assert all(rows[0][0] == replying for rows in batches)


def test_calls_grow_on_a_fast_machine(llm, batches, monkeypatch):
    monkeypatch.setattr(batching, "CALL_SECONDS", 1e9)
    llm.eval(random_tokens(500))
    assert len(batches) == 2


@pytest.mark.parametrize("ending", ["close", "last reference", "cycle"])
def test_an_abandoned_stream_frees_its_sequence(llm, batches, ending):
    keeper = llm.generate([1])
    next(keeper)
    before = llm.placement[0].cache_bytes
    holder = [llm(random_tokens(200), logit_bias=VISIBLE, stream=True)]
    next(holder[0])
    llm.reset()  # The stream's sequence is now its own.
    assert llm.placement[0].cache_bytes > before
    if ending == "close":
        holder[0].close()
    elif ending == "last reference":
        holder.clear()
    else:
        holder.append(holder)
        del holder
        gc.collect()
    assert llm.placement[0].cache_bytes == before
    next(keeper)
    assert len(batches[-1]) == 1


def test_a_stream_closed_during_another_threads_turn_frees_its_sequence(llm):
    stream = llm([1] * 200, logit_bias=VISIBLE, stream=True)
    next(stream)
    llm.reset()
    assert llm.placement[0].cache_bytes > 0
    with ThreadPoolExecutor(1) as other:
        llm.core_model.runner.scheduler.between_steps(lambda: other.submit(stream.close).result())
    assert llm.placement[0].cache_bytes == 0


def test_a_stream_that_is_not_read_pauses(llm, alone):
    left, other = varied_requests(2, max_tokens=60)
    calls = []
    stream = llm(**left, stream=True, logits_processor=counting(calls))
    first = next(stream)
    assert text_of(llm(**other)) == alone(other)
    assert len(calls) == 1 + reply_job.MOST_UNREAD_CHUNKS
    assert text_of([first, *stream]) == alone(left)


@pytest.mark.parametrize(
    "start",
    [lambda llm: llm([1], logit_bias=VISIBLE, stream=True), lambda llm: llm.generate([1])],
    ids=["stream", "generate"],
)
def test_a_stream_that_is_not_read_gives_up_the_default_sequence(llm, tiny_path, batches, start):
    next(stream := start(llm))
    llm(prompt := random_tokens(200), max_tokens=1)
    assert llm.eval_tokens == prompt
    assert_same_bits(llm.scores[-1], logits_of(open_context(tiny_path), prompt)[-1])
    batches.clear()
    llm([*prompt, 1], max_tokens=1)
    assert sum(map(len, batches)) <= 2  # The new token, and perhaps the stream's next.
    next(stream)


def test_a_stream_dropped_in_the_middle_of_a_step(llm, alone):
    first, second = varied_requests(2)
    holder = [llm(**first, stream=True)]
    next(holder[0])
    reply = llm(**second, logits_processor=lambda _, scores: holder.clear() or scores)
    assert text_of(reply) == alone(second)
    llm.reset()
    assert llm.placement[0].cache_bytes == 0


@pytest.mark.parametrize("callback", ["logits_processor", "stopping_criteria"])
def test_an_exception_in_a_callback_fails_only_its_request(llm, alone, callback):
    failing, sound = varied_requests(2)

    def fail_later(ids, scores):
        if len(ids) == len(failing["prompt"]) + 5:
            raise ZeroDivisionError("mine")
        return scores if callback == "logits_processor" else False

    stream = llm(**failing, stream=True, **{callback: fail_later})
    chunks = [next(stream)]
    assert text_of(llm(**sound)) == alone(sound)
    with pytest.raises(ZeroDivisionError, match="mine"):
        chunks.extend(stream)
    assert text_of(chunks) == alone(failing | {"max_tokens": 5})


@pytest.mark.parametrize("kind", [asyncio.CancelledError, SystemExit])
def test_a_callback_that_exits_does_not_end_another_threads_call(llm, alone, kind):
    failing, sound = varied_requests(2)

    def exit_later(ids, _):
        if len(ids) == len(failing["prompt"]) + 5:
            raise kind

    stream = llm(**failing, stream=True, stopping_criteria=exit_later)
    next(stream)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(llm, **sound)
        assert other.exception() is None
    assert text_of(other.result()) == alone(sound)
    with pytest.raises(kind):
        list(stream)


def test_a_numeric_fault_fails_only_its_request(tmp_path, alone):
    model = TinyModel("F32", SMALL)
    model.tensors["token_embd.weight"].corrupt(np.nan, row=1)
    llm = Llama(model.write(tmp_path / "damaged.gguf"), device="cpu")
    [sound] = varied_requests(1)
    stream = llm(**sound, stream=True)
    first = next(stream)
    with pytest.raises(NumericError):
        llm([5, 1, 5])
    assert text_of([first, *stream]) == alone(sound)


@pytest.mark.parametrize(
    "use",
    [
        lambda llm: llm("Hi"),
        lambda llm: llm.eval([1]),
        lambda llm: next(llm.generate([1])),
        lambda llm: llm.reset(),
        lambda llm: llm.close(),
    ],
    ids=["completion", "eval", "generate", "reset", "close"],
)
def test_reentry_raises(llm, alone, use):
    [request] = varied_requests(1)
    with pytest.raises(StateError, match="its own callbacks"):
        llm("Hi", logits_processor=lambda *_: use(llm))
    assert text_of(llm(**request)) == alone(request)


def test_a_callback_may_read_the_model(llm):
    def has_ten(ids, _):
        assert llm.detokenize(ids) == llm.detokenize(llm.input_ids)
        return llm.n_tokens == 10

    assert llm([1], stopping_criteria=has_ten, logit_bias=VISIBLE)["usage"]["total_tokens"] == 10


def test_preemption_replays_without_repeating_callbacks(tiny_path, alone, batches):
    requests = varied_requests(4, prompt_length=60, max_tokens=150)
    expected = list(map(alone, requests))
    batches.clear()
    llm = load_with_least_cache(tiny_path)
    calls = [[] for _ in requests]
    streams = [
        llm(**request, stream=True, logits_processor=counting(seen))
        for request, seen in zip(requests, calls, strict=True)
    ]
    assert read_in_turns(streams) == expected
    for request, seen in zip(requests, calls, strict=True):
        assert seen == [len(request["prompt"]) + i for i in range(request["max_tokens"])]
    places = [(row[0], row[2]) for rows in batches for row in rows]
    assert len(set(places)) < len(places), "Nothing was replayed, so the test proves nothing"


def test_paused_generators_give_up_their_cache(tiny_path, llm):
    prompts = [random_tokens(200, seed) for seed in range(3)]
    cramped = load_with_least_cache(tiny_path)
    rounds = islice(zip(*(cramped.generate(prompt, temp=0) for prompt in prompts), strict=True), 6)
    expected = [tuple(islice(llm.generate(prompt, temp=0), 6)) for prompt in prompts]
    assert list(zip(*rounds, strict=True)) == expected


@pytest.mark.parametrize("logits_all", [False, True])
def test_the_default_sequence_outlives_its_cache(tiny_path, alone, logits_all):
    llm = load_with_least_cache(tiny_path, logits_all=logits_all)
    [request] = varied_requests(1, max_tokens=200)
    stream = llm(**request, stream=True)
    first = next(stream)
    llm.reset()
    llm.eval(tokens := random_tokens(250))
    assert text_of([first, *stream]) == alone(request)
    assert llm.eval_tokens == tokens
    llm.eval([1])
    rows = slice(0 if logits_all else -1, None)
    assert_same_bits(llm.scores[rows], logits_of(open_context(tiny_path), [*tokens, 1])[rows])
