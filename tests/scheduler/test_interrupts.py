"""Ctrl-C, wherever it lands, ends one call and spoils nothing else."""

import _thread
import asyncio
import itertools
import math
import signal
import threading
import time

import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.family_files import family_gguf
from support.interrupts import interrupt_at
from support.replies import text_of
from support.scheduling import load_with_least_cache, varied_requests
from support.sizes import full
from surefoot import AsyncLlama, Llama
from surefoot.errors import StateError
from surefoot.llama_grammar import LlamaGrammar
from surefoot.native.context import Context
from surefoot.scheduler import batching, driver
from surefoot.scheduler.speculation.costs import MeasuredCosts
from surefoot.scheduler.threads import interruptible


@pytest.fixture(autouse=True)
def repeatable_batches(monkeypatch):
    monkeypatch.setattr(batching.Batcher, "learn", lambda *_: None)
    monkeypatch.setattr(MeasuredCosts, "learn", lambda *_: None)
    monkeypatch.setattr(interruptible, "LONG_CALL_SECONDS", math.inf)


@pytest.fixture(params=[5, full(1)], ids=["a sample", "all"])
def chances(request):
    return itertools.count(step=request.param)


def on_another_thread(action):
    results = []
    thread = threading.Thread(target=lambda: results.append(action()), daemon=True)
    thread.start()
    thread.join(30)
    assert results, "It failed, or it waits for a lock that was never released"
    return results[0]


@pytest.mark.parametrize("long_call", [math.inf, 0], ids=["short calls", "long calls"])
def test_an_interrupt_anywhere_in_a_completion(tiny_path, monkeypatch, long_call, chances):
    monkeypatch.setattr(interruptible, "LONG_CALL_SECONDS", long_call)
    llm = Llama(tiny_path, device="cpu", n_threads=1)
    bystander, victim = varied_requests(2, prompt_length=14, max_tokens=2)
    bystander |= {"max_tokens": 4}
    expected = [text_of(llm(**request)) for request in (bystander, victim)]
    for chance in chances:
        stream = llm(**bystander, stream=True)
        first = next(stream)
        with interrupt_at(chance) as raised:
            llm(**victim)
        answers = [text_of([first, *stream]), on_another_thread(lambda: text_of(llm(**victim)))]
        assert answers == expected, raised
        if not raised:
            break
    assert chance > 100


def test_an_interrupt_anywhere_spares_another_replys_grammar_scores_and_guesses(tiny_path, chances):
    llm = Llama(tiny_path, device="cpu", n_threads=1, draft_model=lambda _: [ord("1")])
    grammar = LlamaGrammar.from_string('root ::= [a-z] "1" [A-Z] "1" [0-9]')
    bystander = {"seed": 1, "grammar": grammar, "logprobs": 1, "mirostat_mode": 2, "stream": True}
    expected = [chunk["choices"] for chunk in llm([1], **bystander)]
    for chance in chances:
        stream = llm([1], **bystander)
        first = next(stream)
        with interrupt_at(chance) as raised:
            llm([2], max_tokens=2, temperature=0)
        assert [chunk["choices"] for chunk in (first, *stream)] == expected, raised
        if not raised:
            break
    assert chance > 100


@pytest.mark.parametrize("stride", [23, full(1)], ids=["a sample", "all"])
def test_an_interrupt_anywhere_among_a_recurrent_models_guesses(stride):
    llm = Llama(family_gguf("qwen35"), device="cpu", n_threads=1)
    prompt, said = list(range(40, 50)), [*range(40, 45), 7, *range(46, 50)]

    def quoting(ids, scores):
        scores[said[len(ids) - len(prompt)]] = math.inf
        return scores

    request = {"prompt": prompt, "max_tokens": len(said), "logits_processor": quoting}
    expected = llm(**request, logprobs=1)["choices"][0]["logprobs"]["token_logprobs"]
    for chance in itertools.count(step=stride):
        llm.reset()
        stream = llm(**request, logprobs=1, stream=True)
        chunks = [next(stream), next(stream)]
        with interrupt_at(chance) as raised:
            llm.save_state()
            llm([2], max_tokens=4, temperature=0)
        scored = [chunk["choices"][0]["logprobs"] for chunk in (*chunks, *stream)]
        assert [x for each in scored if each for x in each["token_logprobs"]] == expected, raised
        if not raised:
            break
    assert chance > 100


def test_an_interrupt_anywhere_in_load_state_leaves_the_old_state_or_the_new(tiny_path, llm):
    context, states = open_context(tiny_path), {}
    for tokens in ((1, 2, 3), (4, 5)):
        llm.reset()
        llm.eval(tokens)
        states[tokens] = llm.save_state()
    for chance in itertools.count():
        llm.load_state(states[1, 2, 3])
        with interrupt_at(chance) as raised:
            llm.load_state(states[4, 5])
        assert tuple(llm.eval_tokens) in states, raised
        llm.eval([6])
        assert_same_bits(llm.scores[-1], logits_of(context, llm.eval_tokens)[-1])
        if not raised:
            break
    assert chance > 20


def test_an_interrupt_anywhere_in_eval(tiny_path, chances):
    """With too little cache, so that the call evicts a paused generator."""
    llm = load_with_least_cache(tiny_path, logits_all=True, n_threads=1)
    paused_prompt, tokens = random_tokens(250), random_tokens(140, seed=1)
    expected_reply = list(itertools.islice(llm.generate(paused_prompt, temp=0), 2))
    expected_scores = logits_of(open_context(tiny_path), [*paused_prompt[:3], *tokens])
    for chance in chances:
        paused = llm.generate(paused_prompt, temp=0)
        reply = [next(paused)]
        llm.n_tokens = 3
        with interrupt_at(chance) as raised:
            llm.eval(tokens)
        llm.eval(tokens[llm.n_tokens - 3 :])
        assert_same_bits(llm.scores, expected_scores)
        assert [*reply, next(paused)] == expected_reply, raised
        paused.close()
        if not raised:
            break
    assert chance > 100


def test_an_interrupt_anywhere_in_an_async_call(llm, monkeypatch):
    """Only `asyncio.run` turns Ctrl-C into a cancellation, and only from Python 3.11 on."""
    monkeypatch.setattr(driver, "_IDLE_SECONDS", 0)
    [request] = varied_requests(1, max_tokens=2)
    expected = text_of(llm(**request))
    for chance in itertools.count():
        wrapper = AsyncLlama(llm)  # It has no thread yet.
        with interrupt_at(chance, ("surefoot.scheduler", "surefoot.grammar")) as raised:
            asyncio.run(wrapper(**request))
        assert text_of(asyncio.run(asyncio.wait_for(wrapper(**request), 30))) == expected, raised
        if not raised:
            break
    assert chance > 15


def test_a_real_signal(llm):
    [request] = varied_requests(1)
    expected = text_of(llm(**request))

    def press_ctrl_c(ids, scores):
        if len(ids) > len(request["prompt"]) + 3:
            signal.raise_signal(signal.SIGINT)
        return scores

    with pytest.raises(KeyboardInterrupt):
        llm(**request, logits_processor=press_ctrl_c)
    assert text_of(llm(**request)) == expected


def test_a_signal_cancels_a_long_call_in_the_engine(llm, monkeypatch):
    [request] = varied_requests(1)
    expected = text_of(llm(**request))
    llm.reset()
    decode, outcomes = Context.decode, []

    def until_cancelled(context, rows):
        """Stands for a call that would take minutes."""
        _thread.interrupt_main()
        deadline = time.monotonic() + 60
        while not context.cancel_flag[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        with pytest.raises(StateError, match="cancelled") as raised:
            decode(context, rows)
        outcomes.append(raised.value)
        raise raised.value

    with monkeypatch.context() as patch:
        patch.setattr(interruptible, "LONG_CALL_SECONDS", 0)
        patch.setattr(Context, "decode", until_cancelled)
        with pytest.raises(KeyboardInterrupt):
            llm(**request)
    assert len(outcomes) == 1
    assert text_of(llm(**request)) == expected
