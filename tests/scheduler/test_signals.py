"""What a signal handler does, wherever it lands, is the main thread's call's alone."""

import functools
import itertools
import math
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import diskcache
import pytest

from support.decoding import random_tokens
from support.interrupts import at_chance
from support.replies import VISIBLE, text_of
from support.scheduling import varied_requests
from support.sizes import full
from surefoot import Llama
from surefoot.errors import NumericError, StateError
from surefoot.llama_cache import LlamaDiskCache
from surefoot.llama_grammar import LlamaGrammar
from surefoot.native.context import Context
from surefoot.native.sampling import Sampling
from surefoot.scheduler import batching
from surefoot.scheduler.request import Request
from surefoot.scheduler.scheduler import Scheduler
from surefoot.scheduler.threads import interruptible

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="Windows has no SIGALRM")

LIBRARY = ("surefoot",)
BYSTANDER, VICTIM = varied_requests(2, prompt_length=14, max_tokens=2)
BYSTANDER |= {"max_tokens": 4}


class Anything(TimeoutError, ValueError, TypeError, KeyError, RuntimeError, OverflowError):
    """Whichever of these a piece of code catches, it catches this."""


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    monkeypatch.setattr(batching.Batcher, "learn", lambda *_: None)
    monkeypatch.setattr(interruptible, "LONG_CALL_SECONDS", math.inf)
    usual = signal.getsignal(signal.SIGALRM)
    yield
    signal.signal(signal.SIGALRM, usual)


@pytest.fixture(params=[11, full(1)], ids=["a sample", "all"])
def chances(request):
    return itertools.count(step=request.param)


def alarm(*_):
    signal.raise_signal(signal.SIGALRM)


def raising(error):
    def handler(number, frame):
        raise error

    return handler


def one_shot(*arguments):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    raise TimeoutError


class Deadline:
    def __call__(self, number, frame, error=TimeoutError):
        del number, frame
        raise error


@pytest.mark.parametrize(
    ("handler", "kind"),
    [
        *((raising(kind), kind) for kind in (TimeoutError, ValueError, NumericError)),
        (one_shot, TimeoutError),
        (Deadline(), TimeoutError),
        (functools.partial(Deadline().__call__, error=KeyError), KeyError),
    ],
)
def test_it_spares_the_request_of_another_thread(llm, handler, kind):
    """The main thread is running that one's callback as the signal comes."""
    expected, is_armed = text_of(llm(**BYSTANDER)), []

    def process(_, scores):
        if is_armed and is_armed.pop():
            alarm()
        return scores

    signal.signal(signal.SIGALRM, handler)
    with ThreadPoolExecutor(1) as other:
        stream = llm(**BYSTANDER, stream=True, logits_processor=process)
        first = other.submit(next, stream).result()
        is_armed.append(True)
        with pytest.raises(kind):
            llm.batch([VICTIM], return_exceptions=True)
        assert text_of([first, *other.submit(list, stream).result()]) == expected


def test_the_same_exception_from_a_callback_is_its_requests(llm):
    def process(ids, scores):
        raise TimeoutError

    signal.signal(signal.SIGALRM, raising(TimeoutError))
    failed, sound = llm.batch(
        [VICTIM | {"logits_processor": process}, VICTIM], return_exceptions=True
    )
    assert isinstance(failed, TimeoutError)
    assert text_of(sound) == text_of(llm(**VICTIM))


def assert_arrives_from_anywhere(llm, chances, action):
    expected = text_of(llm(**BYSTANDER))
    action()  # Imports and caches.
    for chance in chances:
        signal.signal(signal.SIGALRM, raising(error := Anything()))
        first, arrived = next(stream := llm(**BYSTANDER, stream=True)), None
        try:
            with at_chance(chance, alarm, LIBRARY) as places:
                action()
        except Anything as raised:
            arrived = raised
        assert arrived is (error if places else None), places
        assert text_of([first, *stream]) == expected, places
        if not places:
            break
        action()  # It still works. Otherwise abandoned jobs would pile up, each with more chances.
    assert chance > 50


@pytest.mark.parametrize("use", ["batch", "long calls", "grammar", "embed", "state"])
def test_an_exception_anywhere(tiny_path, chances, use, monkeypatch):
    llm = Llama(tiny_path, device="cpu", n_threads=1, embedding=True)
    if use == "long calls":
        monkeypatch.setattr(interruptible, "LONG_CALL_SECONDS", 0)
    action = {
        "batch": lambda: llm.batch([[5], [6]], max_tokens=1, return_exceptions=True),
        "long calls": lambda: llm([5], max_tokens=2, temperature=0, logit_bias={1: 1}),
        "grammar": lambda: llm([5], grammar=LlamaGrammar.from_json_schema('{"const": 1}')),
        "embed": lambda: llm.embed("a"),
        "state": lambda: llm.load_state(llm.save_state()),
    }[use]
    assert_arrives_from_anywhere(llm, chances, action)


@pytest.mark.parametrize("every", [97, full(1)])
@pytest.mark.parametrize("use", ["chat", "disk cache", "load"])
def test_an_exception_anywhere_in_longer_calls(tiny_path, tmp_path, every, use):
    llm, cached = (Llama(tiny_path, device="cpu", n_threads=1) for _ in range(2))
    cached.set_cache(LlamaDiskCache(tmp_path))
    llm.chat_format = "chatml"
    chat = [{"role": "user", "content": "Hi"}]
    action = {
        "chat": lambda: llm.batch([chat], max_tokens=1, return_exceptions=True),
        "disk cache": lambda: (cached.reset(), cached([5, 6, 7], max_tokens=1)),
        "load": lambda: Llama(tiny_path, device="cpu", n_threads=1),
    }[use]
    assert_arrives_from_anywhere(llm, itertools.count(step=every), action)


def test_an_exception_within_a_disk_cache_leaves_it_unlocked(llm, tmp_path, monkeypatch):
    """It comes in the middle of one of diskcache's transactions."""
    llm.set_cache(cache := LlamaDiskCache(tmp_path))
    signal.signal(signal.SIGALRM, raising(TimeoutError))
    insert, arrived = diskcache.Cache._row_insert, threading.Event()

    def interrupted(*arguments):
        alarm()
        assert arrived.wait(60)
        insert(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(diskcache.Cache, "_row_insert", interrupted)
        with pytest.raises(TimeoutError):
            llm([5, 6], max_tokens=1)
    arrived.set()
    llm([7, 8], max_tokens=1)
    assert [5, 6] in cache
    assert [7, 8] in cache


def test_an_exception_anywhere_loses_no_job_that_waits(llm, chances):
    """Two of them wait for the other's prefix."""
    prompts, scheduler = (
        [[*random_tokens(100), n] for n in range(3)],
        llm.core_model.runner.scheduler,
    )
    expected = [next(llm.generate(prompt, temp=0)) for prompt in prompts]
    signal.signal(signal.SIGALRM, raising(TimeoutError))
    watched = ("surefoot.scheduler.waiting", "surefoot.scheduler.scheduler")
    for chance in chances:
        llm.reset()
        jobs = [
            llm.core_model.runner.reply_job(Request(p, 1, Sampling(0, temperature=0)))
            for p in prompts
        ]
        for job in jobs:
            scheduler.submit(job)
        with suppress(TimeoutError), at_chance(chance, alarm, watched) as places:
            scheduler.wait(jobs[-1])
        for job in jobs:
            scheduler.wait(job)
        assert [job.request.delivered[0] for job in jobs] == expected, places
        if not places:
            break
    assert chance > 50


def test_a_second_exception_during_the_recovery_from_the_first(llm, monkeypatch):
    expected = text_of(llm(**BYSTANDER))
    first = next(stream := llm(**BYSTANDER, stream=True))
    signal.signal(signal.SIGALRM, raising(TimeoutError))
    decode = Context.decode
    with monkeypatch.context() as patch:
        patch.setattr(Context, "decode", lambda *arguments: (decode(*arguments), alarm()))
        patch.setattr(Scheduler, "_recover", alarm)
        with pytest.raises(TimeoutError):
            llm(**VICTIM)
    assert text_of([first, *stream]) == expected


@pytest.mark.parametrize("long_call", [math.inf, 0], ids=["short calls", "long calls"])
def test_closing_anywhere(tiny_path, chances, monkeypatch, long_call):
    monkeypatch.setattr(interruptible, "LONG_CALL_SECONDS", long_call)
    for chance in chances:
        llm, closed = Llama(tiny_path, device="cpu", n_threads=1), []
        context = llm.core_model.runner.scheduler.context
        signal.signal(signal.SIGALRM, lambda *_, llm=llm, closed=closed: closed.append(llm.close()))
        try:
            with at_chance(
                chance, alarm, ("surefoot.scheduler", "surefoot.grammar", "surefoot.native")
            ) as places:
                llm([5], max_tokens=2, temperature=0)
        except StateError as error:
            assert str(error) == "The model is closed", places  # noqa: PT017
        if not places:
            break
        assert closed, places
        assert not context._handle.close.alive, places
    assert chance > 50


def test_closing_while_another_thread_has_the_turn(llm):
    context, main = llm.core_model.runner.scheduler.context, threading.get_ident()
    turns, inside, closed = (
        llm.core_model.runner.scheduler._turns,
        threading.Event(),
        threading.Event(),
    )

    def process(_, scores):
        inside.set()
        while main not in turns._sleepers:
            closed.wait(0.001)
        while not closed.wait(0.05):  # Python misses one that comes just before it waits.
            signal.pthread_kill(main, signal.SIGALRM)
        return scores

    signal.signal(signal.SIGALRM, lambda *_: (llm.close(), closed.set()))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(llm, [1], logits_processor=process, logit_bias=VISIBLE)
        assert inside.wait(60)
        with pytest.raises(StateError, match="is closed"):
            llm([2])
        with pytest.raises(StateError, match="is closed"):
            other.result(60)
    assert not context._handle.close.alive
