"""Work and memory grow in proportion to what is asked. `benchmarks/growth.py` times the same."""

import asyncio
import re
import sys
from pathlib import Path

import pytest
from cache_kinds import write_kind
from child_process import in_child
from counted_work import assert_linear

from support.decoding import assert_same_bits, open_context, random_tokens, rows_for
from support.large_vocabulary import use_every_token, write_with_words
from support.plain_gguf import write_plain
from support.replies import VISIBLE, text_of
from support.tiny_gguf import Shape, TinyModel
from surefoot import AsyncLlama, Llama
from surefoot.llama_cache import LlamaRAMCache
from surefoot.native.context import Context, Output
from surefoot.scheduler import admission, batching
from surefoot.scheduler.request import Request


@pytest.fixture
def llm(tiny_path, monkeypatch):
    """With batches of two, so that a short queue is a long one."""
    monkeypatch.setattr(admission, "MOST_RUNNING_JOBS", 2)
    monkeypatch.setattr(batching.Batcher, "learn", lambda *_: None)
    with Llama(tiny_path, device="cpu", n_threads=1) as model:
        yield model


@pytest.mark.parametrize("shared", [1, 200])
def test_a_step_costs_no_more_for_a_long_queue(llm, shared):
    def run(count):
        llm.reset()
        runner, start = llm.core_model.runner, random_tokens(shared)
        jobs = [runner.reply_job(Request([*start, n], max_tokens=4)) for n in range(count)]
        for job in jobs:
            runner.scheduler.submit(job)
        for job in jobs:
            runner.scheduler.wait(job)

    assert_linear(run, 12)


def test_nor_for_many_tasks_that_wait(llm):
    async def gather(count):
        model = AsyncLlama(llm)
        jobs = [
            llm.core_model.runner.reply_job(Request([n % 200], max_tokens=4)) for n in range(count)
        ]

        async def run(job):
            model._driver.submit(job)
            await model._driver.wait(job)
            model._driver.release(job)

        await asyncio.gather(*map(run, jobs))

    assert_linear(lambda count: asyncio.run(gather(count)), 20)


def test_prompts_that_wait_for_a_common_start_compare_it_once(llm, monkeypatch):
    compared, common_prefix = [], admission.common_prefix
    monkeypatch.setattr(
        admission, "common_prefix", lambda a, b: compared.append(a) or common_prefix(a, b)
    )
    counts = []
    for length in (130, 480):
        llm.reset()
        compared.clear()
        llm.batch([random_tokens(length)] * 2, max_tokens=2)
        counts.append(len(compared))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("what", ["prompt", "reply", "batch", "messages"])
def test_python_does_work_in_proportion(llm, what):
    def run(size):
        llm.reset()
        if what == "prompt":
            llm("word " * size * 2, max_tokens=1, echo=True, logprobs=1)
        elif what == "reply":
            list(llm([1], max_tokens=size * 10, logit_bias=VISIBLE, stream=True, stop="never"))
        elif what == "batch":
            llm.batch([[n + 1] for n in range(size * 2)], max_tokens=2)
        else:
            messages = [{"role": "user", "content": "Hi"}] * size * 5
            llm.core_model.prompter.plan(messages, chat_format=llm.chat_format)

    assert_linear(run, 4)


def test_and_in_proportion_to_the_vocabulary(tmp_path):
    paths = {count: write_with_words(tmp_path / f"{count}.gguf", count) for count in (1000, 10_000)}
    assert_linear(lambda count: use_every_token(paths[count]), 1000)


USUAL_SIZES = {"prompt": 2000, "batch": 300, "vocabulary": 25_000}


def peak_memory():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def rise_of_the_peak(what, size, path, plain):
    use_every_token(plain)  # Imports.
    llm = Llama(plain, device="cpu", n_threads=2)
    short = {"max_tokens": 8, "logit_bias": VISIBLE}
    before = peak_memory()
    match what:
        case "prompt":
            llm(random_tokens(size), **short)
        case "batch":
            llm.batch([random_tokens(8, seed) for seed in range(size)], **short)
        case "vocabulary":
            use_every_token(path)
    return peak_memory() - before


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
@pytest.mark.parametrize("what", USUAL_SIZES)
def test_ten_times_the_size_takes_about_ten_times_the_memory_or_less(tmp_path, what):
    usual = USUAL_SIZES[what]
    plain = write_with_words(tmp_path / "plain.gguf", 0)

    def rise(size):
        path = write_with_words(tmp_path / "a.gguf", size) if what == "vocabulary" else plain
        return in_child(rise_of_the_peak, what, size, path, plain)

    small, large = rise(usual), rise(10 * usual)
    assert 0 < large < 15 * max(small, 1 << 20)  # A rise of less is lost in the heap's free space.


@pytest.mark.parametrize("kind", ["windowed", "recurrent"])
def test_a_chat_that_carries_on_imports_nothing_from_the_prompt_cache(tmp_path, kind, monkeypatch):
    imported, import_sequence = [], Context.import_sequence
    monkeypatch.setattr(
        Context, "import_sequence", lambda *each: imported.append(1) or import_sequence(*each)
    )
    options = {"max_tokens": 80, "seed": 1, "logit_bias": VISIBLE}
    with Llama(write_kind(kind, tmp_path), device="cpu", n_threads=1) as llm:
        llm.set_cache(LlamaRAMCache())
        prompt = random_tokens(100)
        for turn in range(4):  # Templates rewrite the ending, or some of the reply.
            kept = llm.eval_tokens[: len(prompt) + 40] if turn == 2 else prompt[:-5]
            prompt = kept + random_tokens(30, seed=turn)
            text = text_of(llm(prompt, **options))
        assert imported == []
        llm(random_tokens(100, seed=9), **options)
        assert text_of(llm(prompt, **options)) == text
        assert imported == [1]


def test_attention_takes_no_more_scratch_for_a_long_context_and_gives_the_same_bits(tmp_path):
    """Several threads share out a few rows' spans. One goes through them in order."""
    shape = Shape(32, 32, layers=1, heads=24, kv_heads=1, head_size=256, context_length=16384)
    path = write_plain(TinyModel("F32", shape), tmp_path / "wide.gguf")
    alone, shared = (open_context(path, threads=threads) for threads in (1, 3))
    sequence, scratch = alone.create_sequence(), []
    for length in (6000, 12000):
        start = alone.sequence_length(sequence)
        alone.decode(rows_for(sequence, random_tokens(length - start), start, Output.NONE))
        copy, short = (
            shared.import_sequence(alone.export_sequence(sequence)),
            shared.create_sequence(),
        )
        rows = [*rows_for(copy, range(10), length), (short, 1, 0, Output.LOGITS)]
        expected = alone.decode(rows_for(sequence, range(10), length)).logits
        assert_same_bits(shared.decode(rows).logits[:10], expected)
        scratch.append(shared.placement()[0].scratch_bytes)
    assert scratch[1] < 1.05 * scratch[0]
