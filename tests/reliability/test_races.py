"""Whatever else is done to a model meanwhile, a request gets the answer that it would get alone."""

import functools
import itertools
import sys
import time
from concurrent.futures import Future
from threading import Thread

import pytest
from cache_kinds import KINDS, assert_holds_nothing, write_kind
from random_use import Answers, Shared, User

from support.decoding import random_tokens
from support.interrupts import interrupt_at
from support.replies import VISIBLE
from support.scheduling import load_with_least_cache, record_batches, varied_requests
from support.sim_gpu import SimulatedMachine
from surefoot import Llama
from surefoot.grammar.compiling import run_compiler
from surefoot.llama_cache import LlamaRAMCache
from surefoot.llama_grammar import LlamaGrammar
from surefoot.native.library import engine
from surefoot.scheduler import batching, failover
from surefoot.scheduler.scheduler import Scheduler
from surefoot.scheduler.speculation.costs import MeasuredCosts

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def sizes(quick, full):
    return pytest.mark.parametrize("size", [quick, pytest.param(full, marks=pytest.mark.full)])


@pytest.fixture(scope="module", params=KINDS)
def path(request, tmp_path_factory):
    return write_kind(request.param, tmp_path_factory.mktemp("kinds"))


@pytest.fixture
def eager_switching():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def use_at_random(shared, seed, *, others, actions):
    """On this thread and some others."""

    def act(user, outcome):
        try:
            outcome.set_result(user.act(actions))
        except BaseException as error:
            outcome.set_exception(error)

    outcomes = [Future() for _ in range(others)]
    for index, outcome in enumerate(outcomes):
        Thread(target=act, args=(User(shared, f"{seed} {index}"), outcome), daemon=True).start()
    User(shared, seed).act(actions)
    for outcome in outcomes:
        outcome.result(timeout=300)
    assert_holds_nothing(shared.llm)
    shared.llm.close()


def load_on_cpu(path, seed):
    """Half the time with so little cache that requests evict each other."""
    options = {"embedding": True, "n_threads": 1, "logits_all": seed % 5 == 4}
    if seed % 7 == 6:
        options["draft_model"] = lambda ids: ids[-3:]
    if seed % 2:
        llm = load_with_least_cache(path, **options)
    else:
        llm = Llama(path, device="cpu", n_ctx=256, **options)
    llm.core_model.runner.scheduler.keep_conversations(2 if seed % 3 == 2 else 0)
    return llm


@sizes(2, 60)
@pytest.mark.usefixtures("eager_switching")
def test_random_use_gives_the_serial_answers(path, size):
    answers = Answers(path, is_exact=True)
    for seed in range(size):
        shared = Shared(functools.partial(load_on_cpu, path, seed), answers)
        use_at_random(
            shared, seed, others=0 if seed % 4 == 0 else 3, actions=25 if size > 2 else 12
        )


@sizes(1, 10)
@pytest.mark.filterwarnings("ignore::surefoot.errors.DeviceWarning")
@pytest.mark.usefixtures("eager_switching")
def test_random_use_of_a_gpu_that_keeps_failing(path, size, monkeypatch):
    machine, answers, faults = SimulatedMachine("--fast"), Answers(path, is_exact=False), 0
    monkeypatch.setenv("SUREFOOT_CUDA_DRIVER", str(machine.path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(failover, "_RETRY_DELAYS", (0,))
    load = functools.partial(Llama, path, n_ctx=256, n_threads=1, embedding=True)

    def break_device(random):
        kind = random.choice(["launch", "copy", "sync", "alloc", "any"])
        code = random.choices([2, 999, 719], [4, 4, 1])[0]
        machine.set_faults(f"--fail {kind}:{random.randint(1, 4)}:{code}")

    for seed in range(size):
        machine.reset("--fast")
        shared = Shared(load, answers, break_device)
        if shared.llm.placement[0].device == "cpu":
            pytest.skip("The engine has no code for the simulated card")
        machine.set_faults("--fail sync:3:999")
        use_at_random(shared, seed, others=2, actions=4 if size == 1 else 20)
        counters = machine.counters()
        assert (counters["violations"], counters["live_device_bytes"]) == (0, 0)
        faults += counters["faults"]
    assert faults > 0


@pytest.mark.parametrize("use", ["fork", "embed", "load_state", "cached"])
def test_an_interrupt_anywhere_leaks_no_sequence(tiny_path, use):
    llm = Llama(tiny_path, device="cpu", n_threads=1, embedding=True)
    prompt = random_tokens(8)
    llm.eval(prompt)
    state, cache = llm.save_state(), LlamaRAMCache()
    cache[prompt] = state
    llm.set_cache(cache if use == "cached" else None)
    action = {
        "fork": lambda: llm.batch([prompt, prompt], max_tokens=1),
        "embed": lambda: llm.embed("a"),
        "load_state": lambda: llm.load_state(state),
        "cached": lambda: llm(prompt, max_tokens=1),
    }[use]
    watched = (
        "surefoot.native.context",
        "surefoot.native.library",
        "surefoot.scheduler.sequence_pool",
    )
    for chance in itertools.count():
        paused = llm.generate([1, 2])
        next(paused)
        with interrupt_at(chance, watched) as raised:
            action()
        paused.close()
        assert_holds_nothing(llm)
        if not raised:
            break
    assert chance > 20


def test_an_interrupt_anywhere_in_compiling_a_grammar_arrives_as_itself():
    for chance in itertools.count():
        with interrupt_at(chance) as raised:
            assert run_compiler(lambda text: time.sleep(0.002) or text, "a") == "a"
        if not raised:
            break
    assert chance > 5


@pytest.mark.parametrize("make", ["sf_model_open", "sf_context_create", "sf_vocab_load"])
def test_an_interrupt_as_a_load_returns_leaks_nothing(tiny_path, monkeypatch, make):
    """That is where Python raises it, for Ctrl-C at any time during the engine's call."""
    free = make.rpartition("_")[0] + "_free"
    real_make, real_free, made, freed = getattr(engine(), make), getattr(engine(), free), [], []

    def interrupted(*arguments):
        real_make(*arguments)
        made.append(arguments[-1].value)
        raise KeyboardInterrupt

    monkeypatch.setattr(engine(), make, interrupted)
    monkeypatch.setattr(engine(), free, lambda each: freed.append(each.value) or real_free(each))
    with pytest.raises(KeyboardInterrupt):
        Llama(tiny_path, device="cpu")
    assert freed == made != []


@pytest.mark.parametrize("logits_all", [False, True])
def test_the_short_path_of_a_step_does_what_the_long_one_does(path, logits_all, monkeypatch):
    """With too little cache for all, and with replies that end in every way."""
    requests = varied_requests(6, prompt_length=55, max_tokens=15)
    requests[1] |= {"grammar": LlamaGrammar.from_string("root ::= [a-z]{9}"), "logprobs": 2}
    requests[2] |= {"stopping_criteria": lambda ids, _: len(ids) > 60}
    requests[3] |= {"logits_processor": lambda ids, scores: scores if len(ids) < 60 else 1 / 0}
    requests[4] |= {"stop": list("aeiou"), "mirostat_mode": 2, "logit_bias": VISIBLE}
    monkeypatch.setattr(batching.Batcher, "learn", lambda *_: None)
    monkeypatch.setattr(MeasuredCosts, "learn", lambda *_: None)
    batches, run_replies, taken = record_batches(monkeypatch), Scheduler._run_replies, []

    def outcome(short_path):
        monkeypatch.setattr(Scheduler, "_run_replies", short_path)
        batches.clear()
        with load_with_least_cache(path, n_threads=1, logits_all=logits_all) as llm:
            replies = llm.batch(requests, return_exceptions=True)
            choices = [r["choices"] if isinstance(r, dict) else repr(r) for r in replies]
            return choices, batches.copy(), llm.eval_tokens, llm.scores.tobytes()

    def counted(scheduler):
        taken.append(run_replies(scheduler))
        return taken[-1]

    assert outcome(counted) == outcome(lambda _: False)
    assert sum(taken) > 10
