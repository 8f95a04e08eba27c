"""`AsyncLlama`."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest

from support.replies import VISIBLE, text_of
from support.scheduling import record_batches, varied_requests
from surefoot import AsyncLlama, Llama
from surefoot.errors import ContextOverflowError, StateError
from surefoot.llama_cache import LlamaRAMCache

CHAT = [{"role": "user", "content": "Hi"}]


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 120))


async def streamed(reply):
    return text_of([chunk async for chunk in await reply])


class Gate:
    """A logits processor that holds the model's step until it is opened."""

    def __init__(self):
        self.reached, self.opened, self.calls = threading.Event(), threading.Event(), 0

    def __call__(self, _, scores):
        self.calls += 1
        self.reached.set()
        assert self.opened.wait(60)
        return scores

    async def wait(self):
        assert await asyncio.to_thread(self.reached.wait, 60)


def test_tasks_and_threads_are_batched_and_answer_as_alone(llm, monkeypatch):
    requests = varied_requests(6, max_tokens=60)
    expected = [text_of(llm(**request)) for request in requests]
    batches, model, gate = record_batches(monkeypatch), AsyncLlama(llm), Gate()

    async def main():
        first = asyncio.create_task(model(**requests[0], logits_processor=gate))
        await gate.wait()  # The loop runs although a step is in progress.
        rest = asyncio.gather(
            *(model(**request) for request in requests[1:3]),
            *(streamed(model(**request, stream=True)) for request in requests[3:5]),
            asyncio.to_thread(llm, **requests[5]),
        )
        while len(llm.core_model.runner.scheduler._arrivals) < 5:
            await asyncio.sleep(0.001)
        gate.opened.set()
        return [await first, *await rest]

    assert [r if isinstance(r, str) else text_of(r) for r in run(main())] == expected
    assert max(len({row[0] for row in rows}) for rows in batches) == 6


def test_chat_embeddings_and_a_cache(tiny_path):
    options = {"max_tokens": 8, "seed": 1, "logit_bias": VISIBLE}
    texts = [f"text {number}" for number in range(70)]

    async def main():
        loading = AsyncLlama.load(tiny_path, device="cpu", embedding=True, pooling_type=1)
        async with await loading as model:
            llm = model.llm
            llm.set_cache(LlamaRAMCache())
            whole = await model.create_chat_completion(CHAT, **options)
            assert llm.cache.cache_size > 0
            chunks = model.create_chat_completion(CHAT, stream=True, **options)
            assert text_of(whole) == await streamed(chunks)
            assert text_of(whole) == text_of(llm.create_chat_completion(CHAT, **options))
            assert await model.embed(texts, normalize=True) == llm.embed(texts, normalize=True)
            assert await model.create_embedding("Hi") == llm.create_embedding("Hi")
        with pytest.raises(StateError, match="closed"):
            await model("Hi")

    run(main())


def test_seeds_follow_the_order_of_the_calls(tiny_path):
    serial, together = (Llama(tiny_path, device="cpu", seed=3) for _ in range(2))
    options = {"max_tokens": 6, "logit_bias": VISIBLE}

    async def main():
        model = AsyncLlama(together)
        return await asyncio.gather(*(model("Hi", **options) for _ in range(100)))

    assert list(map(text_of, run(main()))) == [text_of(serial("Hi", **options)) for _ in range(100)]


@pytest.mark.parametrize("stream", [False, True])
def test_cancelling_ends_the_request(llm, stream):
    model, gate = AsyncLlama(llm), Gate()

    async def main():
        reply = model("Hi", logit_bias=VISIBLE, logits_processor=gate, stream=stream)
        task = asyncio.create_task(streamed(reply) if stream else reply)
        await gate.wait()
        task.cancel()
        await asyncio.wait([task])
        gate.opened.set()
        await model("Ho", max_tokens=20, logit_bias=VISIBLE)

    run(main())
    assert gate.calls == 1
    llm.reset()
    assert llm.placement[0].cache_bytes == 0


def test_a_stream_that_is_closed_frees_its_sequence(llm):
    async def main():
        stream = await AsyncLlama(llm)([1] * 200, logit_bias=VISIBLE, stream=True)
        await anext(stream)
        llm.reset()
        assert llm.placement[0].cache_bytes > 0
        await stream.aclose()
        while llm.placement[0].cache_bytes:
            await asyncio.sleep(0.001)

    run(main())


def test_a_failure_is_its_own_calls_alone(llm):
    model = AsyncLlama(llm)
    calls = [
        model([1] * 600),
        model("Hi", logits_processor=lambda *_: 1 / 0),
        streamed(model("Hi", logits_processor=lambda *_: 1 / 0, stream=True)),
        model("Hi", max_token=1),
        model("Hi", max_tokens=3),
    ]

    async def main():
        return await asyncio.gather(*calls, return_exceptions=True)

    kinds = [ContextOverflowError, ZeroDivisionError, ZeroDivisionError, TypeError, dict]
    assert list(map(type, run(main()))) == kinds


def test_closing_fails_the_calls_in_flight(llm):
    model, gate = AsyncLlama(llm), Gate()

    async def main():
        task = asyncio.create_task(model("Hi", logit_bias=VISIBLE, logits_processor=gate))
        await gate.wait()
        scheduler, closing = llm.core_model.runner.scheduler, asyncio.create_task(model.close())
        while not scheduler._closed:
            await asyncio.sleep(0.001)
        gate.opened.set()
        await closing
        with pytest.raises(StateError, match="closed"):
            await task

    run(main())


def test_a_handler_of_the_callers(tiny_path):
    def handler(*, llama, messages, stream, **_):
        return llama(messages[0]["content"], max_tokens=5, temperature=0, stream=stream)

    llm = Llama(tiny_path, device="cpu", chat_handler=handler)
    expected, model = text_of(llm.create_chat_completion(CHAT)), AsyncLlama(llm)
    assert text_of(run(model.create_chat_completion(CHAT))) == expected
    assert run(streamed(model.create_chat_completion(CHAT, stream=True))) == expected
    assert text_of(llm.batch([CHAT])[0]) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork")
def test_a_fork_works_or_raises_and_the_thread_ends(tiny_path):
    program = """
import asyncio, os, signal, sys, threading, surefoot
model = surefoot.AsyncLlama(surefoot.Llama(sys.argv[1], device="cpu"))
def answer():
    return asyncio.run(model("Hi", max_tokens=5, temperature=0))["choices"]
expected = answer()
child = os.fork()
signal.alarm(60)
try:
    assert answer() == expected
except surefoot.errors.StateError:
    assert not child
for thread in threading.enumerate()[1:]:
    thread.join()
sys.exit(child and os.wait()[1] != 0)
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program, tiny_path]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
