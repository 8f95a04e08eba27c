"""Guesses on a GPU need only candidates, and depend only on the request's own tokens."""

import itertools
import time

import pytest
from gpu_reference import assert_close
from tiny_families import TinyQwen35

from support.decoding import random_tokens
from support.scheduling import record_batches
from support.tiny_gguf import Shape, TinyModel
from surefoot import Llama
from surefoot.native.context import Output
from surefoot.scheduler import speculator
from surefoot.scheduler.speculation.costs import Costs

NARROW = Shape(width=8, hidden=8, layers=1, heads=1, kv_heads=1, head_size=8)
PROMPT = random_tokens(5)
# A greedy reply of a random model soon runs into a loop.
REQUEST = {"prompt": PROMPT, "max_tokens": 48, "temperature": 0}


@pytest.fixture
def path(gpu, write):
    return write(TinyModel("F32", NARROW))


def test_steps_repeat_whatever_came_before_and_however_long_they_take(path, monkeypatch):
    batches = record_batches(monkeypatch)

    def steps(llm):
        llm([1], max_tokens=1)  # So that none of the prompt is cached.
        batches.clear()
        llm(**REQUEST)
        return [[row[1:] for row in rows] for rows in batches]

    with Llama(path, device="cuda") as llm:
        first = steps(llm)
        monkeypatch.setattr(time, "perf_counter", (n**2 for n in itertools.count()).__next__)
        assert steps(llm) == first
    assert max(map(len, first[1:])) > 1
    assert {row[2] for rows in first for row in rows} == {Output.NONE, Output.CANDIDATES}


@pytest.mark.parametrize("model", [lambda: TinyModel("F32", NARROW), lambda: TinyQwen35("ra")])
def test_right_and_wrong_guesses_leave_the_reply_and_its_scores(gpu, write, monkeypatch, model):
    request, path = {"prompt": PROMPT, "max_tokens": 20, "seed": 3}, write(model())
    with Llama(path, device="cpu", speculate=False) as cpu:
        expected = cpu(**request)["choices"]
        scores, tokens = cpu.scores[-1:], cpu.eval_tokens
    tokens[15] ^= 1
    monkeypatch.setattr(speculator, "Costs", lambda **_: Costs(are_rows_cheap=True))
    batches = record_batches(monkeypatch)
    with Llama(path, device="cuda", draft_model=lambda ids: tokens[len(ids) :]) as llm:
        assert llm(**request)["choices"] == expected
        assert_close(llm.scores[-1:], scores)
    assert len(batches) < 14
    assert Output.LOGITS not in {row[3] for rows in batches for row in rows}


def test_several_replies_draw_from_their_own_rows(path, monkeypatch):
    requests = [REQUEST | {"prompt": random_tokens(5, seed)} for seed in range(2)]
    with Llama(path, device="cpu", speculate=False) as cpu:
        expected = [reply["choices"] for reply in cpu.batch(requests)]
    batches = record_batches(monkeypatch)
    with Llama(path, device="cuda") as llm:
        assert [reply["choices"] for reply in llm.batch(requests)] == expected
    assert any(len(rows) > len({row[0] for row in rows}) == 2 for rows in batches[1:])


@pytest.mark.parametrize("speculate", [False, True])
def test_a_call_that_begins_in_mid_reply_is_held_to_its_grammar(gpu, write, monkeypatch, speculate):
    """Until then only candidates come back, and those of guesses may be waiting."""
    template = (
        "{% for t in tools or () %}{{ t.function.name }}{% endfor %}{% for m in messages %}"
        "{{ m.content }}{% for c in m.tool_calls %}<|im_start|>{{ c.function.name }}"
        "{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}"
    )
    path = write(TinyModel("F32", NARROW, metadata={"tokenizer.chat_template": template}))
    schema = {"properties": {"a": {"enum": ["yes", "no"]}}, "required": ["a"]}
    options = {"tools": [{"name": "f", "parameters": schema}], "parallel_tool_calls": False}

    def reply(llm, seed):
        ask = [{"role": "user", "content": str(seed)}]
        whole = llm.create_chat_completion(ask, seed=seed, max_tokens=30, temperature=9, **options)
        return (
            whole["choices"][0]["message"]["content"],
            whole["choices"][0]["finish_reason"],
            [call["function"] for call in whole["choices"][0]["message"].get("tool_calls", ())],
        )

    with Llama(path, device="cpu", speculate=False) as cpu:
        replies = ((seed, reply(cpu, seed)) for seed in range(2000))
        seed, expected = next((s, r) for s, r in replies if r[0] and r[1] == "tool_calls")
        tokens = cpu.eval_tokens
    monkeypatch.setattr(speculator, "Costs", lambda **_: Costs(are_rows_cheap=True))
    batches = record_batches(monkeypatch)
    guesses = {"draft_model": lambda ids: tokens[len(ids) :]} if speculate else {"speculate": False}
    with Llama(path, device="cuda", **guesses) as llm:
        assert reply(llm, seed) == expected
    assert {row[3] for rows in batches for row in rows} >= {Output.CANDIDATES, Output.LOGITS}
