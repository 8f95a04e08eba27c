"""Long use leaves nothing behind, and a program may end at any time with its models open."""

import asyncio
import ctypes
import gc
import itertools
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

import pytest
from cache_kinds import KINDS, assert_holds_nothing, write_kind

from support import sim_gpu
from support.decoding import random_tokens
from support.replies import VISIBLE
from surefoot import AsyncLlama, Llama
from surefoot.errors import ContextOverflowError, GrammarError
from surefoot.llama_cache import LlamaRAMCache
from surefoot.llama_grammar import LlamaGrammar
from surefoot.scheduler import driver

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")

SHORT = {"max_tokens": 4, "logit_bias": VISIBLE}
TOOL = {"name": "clock", "parameters": {"type": "object", "properties": {}}}


class _MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


class Holdings(NamedTuple):
    descriptors: int
    threads: int
    objects: int
    heap_bytes: int
    resident_bytes: int


def holdings():
    for thread in threading.enumerate():
        if thread.name == "surefoot":
            thread.join(60)
    gc.collect()
    heap_bytes = 0
    if measure := getattr(ctypes.CDLL(None), "mallinfo2", None):
        measure.restype = _MallocInfo
        counts = measure().counts
        heap_bytes = counts[4] + counts[7]  # In mappings of their own, and in arenas.
    return Holdings(
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
        sys.getallocatedblocks(),
        heap_bytes,
        int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
    )


def assert_flat(use, warm_up, count):
    """The margins are the same for any count, so a long run finds the smallest leak."""
    for number in range(warm_up):
        use(number)
    before = holdings()
    for number in range(warm_up, warm_up + count):
        use(number)
    grown = Holdings(*(new - old for new, old in zip(holdings(), before, strict=True)))
    print(grown)
    most = Holdings(0, 1, 1000, 256 << 10, 8 << 20)  # A joined thread stays listed for a moment.
    assert all(each <= limit for each, limit in zip(grown, most, strict=True)), grown


def request(llm, number):
    """No two are the same, in case something remembers them."""
    prompt = random_tokens(70, seed=number % 3) + random_tokens(1 + number % 29, seed=number)
    messages = [{"role": "user", "content": f"Question {number}"}]
    match number % 12:
        case 0:
            llm(prompt, logprobs=2, echo=number % 5 == 0, **SHORT)
        case 1:
            next(llm(prompt, stream=True, **SHORT))
        case 2:
            llm(prompt, grammar=LlamaGrammar.from_string(f'root ::= "{number}" [a-z]'), **SHORT)
        case 3:
            list(llm.create_chat_completion(messages, stream=True, **SHORT))
        case 4:
            llm.create_chat_completion(messages, functions=[TOOL], function_call=TOOL, **SHORT)
        case 5:
            llm.embed([f"Text {number}", "Another"])
        case 6:
            with pytest.raises(ZeroDivisionError):
                llm(prompt, logits_processor=lambda *_: 1 / 0)
        case 7:
            with pytest.raises(ContextOverflowError):
                llm(prompt * 20)
            with pytest.raises(GrammarError):
                llm(prompt, grammar=LlamaGrammar.from_string(f"root ::= missing{number}"))
        case 8:
            llm.batch([prompt, prompt[:-1], messages], **SHORT)
        case 9:
            list(itertools.islice(llm.generate(prompt), 2))
            llm.load_state(llm.save_state())
        case 10:
            asyncio.run(AsyncLlama(llm)(prompt, **SHORT))
        case 11:
            llm.set_cache(LlamaRAMCache())
            llm(prompt, **SHORT)
            llm.set_cache(None)


@pytest.fixture(autouse=True)
def brief_driver(monkeypatch):
    monkeypatch.setattr(driver, "_IDLE_SECONDS", 0.001)


@pytest.mark.parametrize(
    ("kind", "count"),
    [("recurrent", 60), *(pytest.param(kind, 10_000, marks=pytest.mark.full) for kind in KINDS)],
)
def test_requests_leave_nothing_behind(tmp_path, kind, count):
    with Llama(write_kind(kind, tmp_path), device="cpu", n_threads=1, embedding=True) as llm:
        assert_flat(lambda number: request(llm, number), max(60, count // 10), count)
        assert_holds_nothing(llm)


@pytest.mark.parametrize("count", [12, pytest.param(200, marks=pytest.mark.full)])
def test_loads_leave_nothing_behind(tmp_path, count):
    paths = [write_kind(kind, tmp_path) for kind in KINDS]

    def cycle(number):
        llm = Llama(paths[number // 12 % 3], device="cpu", n_threads=3, embedding=True)
        request(llm, number)
        next(stream := llm("Hi", stream=True, **SHORT))
        if number % 5:
            llm.close()
        del stream

    assert_flat(cycle, max(12, count // 5), count)
    assert bytes(tmp_path) not in Path("/proc/self/maps").read_bytes()


@pytest.mark.full
def test_loads_leave_nothing_on_a_gpu(tmp_path):
    program = f"""
        from surefoot import Llama
        for _ in range(200):
            with Llama({str(write_kind("recurrent", tmp_path))!r}, device="cuda") as llm:
                next(stream := llm.generate([1]))
    """
    result = sim_gpu.run_python(program, "--fast")
    assert result.returncode == 0, result.stderr
    held = ("live_device_bytes", "live_host_bytes", "live_objects", "reclaimed", "violations")
    assert [result.stats[name] for name in held] == [0] * len(held)


OPENING = """
import asyncio, os, sys, threading, surefoot
llm = surefoot.Llama({path!r}, device={device!r}, n_threads=2)
next(stream := llm.generate([1]))

def keep_doing(work):
    def loop():
        while True:
            work()
            begun.set()
    begun = threading.Event()
    threading.Thread(target=loop, daemon=True).start()
    begun.wait()
"""
ENDINGS = {
    "daemon threads": """
grammar = surefoot.LlamaGrammar.from_string("root ::= [a-z]+")
keep_doing(lambda: llm([1, 2, 3], max_tokens=3))
keep_doing(lambda: llm("Hi", max_tokens=2, grammar=grammar))
keep_doing(lambda: llm.tokenize("Some words " * 100))
keep_doing(lambda: surefoot.Llama(llm.model_path, device="cpu", n_threads=2).close())
""",
    "grammars": """
grammar = surefoot.LlamaGrammar.from_string("root ::= [a-z]{300}")
keep_doing(lambda: llm("Hi", max_tokens=4, grammar=grammar))
for _ in range(3):
    keep_doing(lambda: surefoot.LlamaGrammar.from_string("root ::= ([a-z] [0-9]?){200}"))
""",
    "asyncio": """
async def begin():
    chunks = await surefoot.AsyncLlama(llm)("Hi", stream=True, grammar=grammar)
    await anext(chunks)
    return chunks, asyncio.ensure_future(anext(chunks))
grammar = surefoot.LlamaGrammar.from_string("root ::= [a-z]{400}")
left_open = asyncio.run(begin())
""",
    "fork": """
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
""",
}


@pytest.mark.parametrize(
    ("ending", "device", "times"),
    [
        *((ending, "cpu", 1) for ending in ENDINGS),
        ("daemon threads", "cuda", 1),
        *(
            pytest.param(ending, device, 15, marks=pytest.mark.full)
            for ending in ENDINGS
            for device in ("cpu", "cuda")
        ),
    ],
)
def test_a_program_ends_quietly_with_its_models_open(tiny_path, ending, device, times):
    program = OPENING.format(path=str(tiny_path), device=device) + ENDINGS[ending] + "sys.exit(7)"
    environment = dict(os.environ, PYTHONWARNINGS="ignore::DeprecationWarning")
    if device == "cuda":
        driver_path = str(sim_gpu.driver_path("--fast"))
        environment |= {"SUREFOOT_CUDA_DRIVER": driver_path, "SUREFOOT_SIM_GPU": "--fast"}
        environment.pop("CUDA_VISIBLE_DEVICES", None)
    for _ in range(times):
        command = [sys.executable, "-c", program]
        result = subprocess.run(command, env=environment, capture_output=True, timeout=120)
        if b"built without CUDA" in result.stderr:
            pytest.skip("The engine was built without CUDA")
        assert (result.returncode, result.stderr) == (7, b"")
