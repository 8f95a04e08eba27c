"""`Llama.batch`."""

import weakref

import pytest

from support.decoding import random_tokens
from support.replies import VISIBLE, text_of
from support.scheduling import load_with_least_cache, record_batches, varied_requests
from surefoot import Llama
from surefoot.errors import ContextOverflowError, InvalidArgumentError
from surefoot.grammar.matching import Constraints
from surefoot.llama_grammar import LlamaGrammar
from surefoot.native.context import Context
from surefoot.scheduler import admission, batching

OPTIONS = {"max_tokens": 10, "logit_bias": VISIBLE}
CHAT = [{"role": "user", "content": "Hi"}]


def without_ids(replies):
    return [reply | {"id": "", "created": 0} for reply in replies]


def test_every_kind_of_prompt_is_answered_as_alone(tiny_path, monkeypatch):
    serial, together = (Llama(tiny_path, device="cpu", seed=0) for _ in range(2))
    expected = [
        serial("Hi", **OPTIONS),
        serial("Hi", **OPTIONS),
        serial([1, 2], **OPTIONS),
        serial.create_chat_completion(CHAT, **OPTIONS),
        serial("Ho", **OPTIONS | {"max_tokens": 3}),
        serial.create_chat_completion(CHAT, **OPTIONS, temperature=2),
    ]
    prompts = ["Hi", "Hi", [1, 2], CHAT, {"prompt": "Ho", "max_tokens": 3}]
    prompts.append({"messages": CHAT, "temperature": 2})
    batches = record_batches(monkeypatch)
    assert without_ids(together.batch(iter(prompts), **OPTIONS)) == without_ids(expected)
    assert len(batches) <= 12
    assert together.batch([]) == []


@pytest.mark.parametrize(
    "options",
    [
        {"mirostat_mode": 1},
        {"mirostat_mode": 2},
        {"grammar": LlamaGrammar.from_string('root ::= ("(" [a-z]{3} ")")+'), "stop": "qq"},
    ],
    ids=["mirostat 1", "mirostat 2", "grammar"],
)
def test_what_a_request_remembers_survives_preemption(tiny_path, llm, options):
    requests = varied_requests(4, prompt_length=60, max_tokens=150)
    replies = load_with_least_cache(tiny_path).batch(requests, **options)
    assert list(map(text_of, replies)) == [text_of(llm(**each, **options)) for each in requests]


def test_a_long_list_runs_a_window_at_a_time(llm, monkeypatch):
    requests = [{"prompt": [token], "max_tokens": 1 + token % 3} for token in range(200)]
    expected = [text_of(llm(**request, temperature=0)) for request in requests]
    batches = record_batches(monkeypatch)
    assert list(map(text_of, llm.batch(requests, temperature=0))) == expected
    assert max(map(len, batches)) == admission.MOST_RUNNING_JOBS
    llm.reset()
    assert llm.placement[0].cache_bytes == 0


def test_finished_prompts_let_go_of_their_logits(tiny_path, monkeypatch):
    llm = Llama(tiny_path, device="cpu", speculate=False)
    steps, most_alive, decode = [], [], Context.decode

    def watching(context, rows):
        most_alive.append(sum(logits() is not None for logits in steps))
        outputs = decode(context, rows)
        steps.append(weakref.ref(outputs.logits))
        return outputs

    monkeypatch.setattr(Context, "decode", watching)
    llm.batch([{"prompt": [1], "max_tokens": count} for count in range(1, 30)], logit_bias=VISIBLE)
    assert len(steps) == 29
    assert max(most_alive) <= 4


def test_prompts_that_wait_hold_no_grammar_state(llm, monkeypatch):
    alive, counts, make = weakref.WeakSet(), [], Constraints.matcher

    def counting(*arguments):
        alive.add(matcher := make(*arguments))
        counts.append(len(alive))
        return matcher

    monkeypatch.setattr(Constraints, "matcher", counting)
    replies = llm.batch(["Hi"] * 150, grammar=LlamaGrammar.from_string('root ::= "123"'))
    assert list(map(text_of, replies)) == ["123"] * 150
    assert max(counts) <= admission.MOST_RUNNING_JOBS + 4


@pytest.mark.parametrize("max_tokens", [1, 10])
def test_a_shared_prefix_is_evaluated_once(llm, tiny_path, monkeypatch, max_tokens):
    prompts = [[*random_tokens(400), token] for token in range(8)]
    options = OPTIONS | {"max_tokens": max_tokens, "seed": 1}
    expected = [text_of(Llama(tiny_path, device="cpu")(each, **options)) for each in prompts]
    batches = record_batches(monkeypatch)
    assert list(map(text_of, llm.batch(prompts, **options))) == expected
    assert sum(map(len, batches)) < 400 + 8 * (max_tokens + 64)


@pytest.mark.parametrize("max_tokens", [1, 3])
@pytest.mark.parametrize("order", ["grouped", "mixed"])
def test_each_of_several_prefixes_is_evaluated_once(llm, monkeypatch, max_tokens, order):
    monkeypatch.setattr(batching, "CALL_SECONDS", 1e9)  # A prompt ends in the step that it starts.
    pairs = [(document, question) for document in range(4) for question in range(1, 7)]
    pairs.sort(key=lambda pair: pair[order == "mixed"])
    prompts = [[*random_tokens(300, document), question] for document, question in pairs]
    options = OPTIONS | {"max_tokens": max_tokens, "seed": 1}
    expected = [text_of(llm(each, **options)) for each in prompts]
    llm.reset()
    batches = record_batches(monkeypatch)
    assert list(map(text_of, llm.batch(prompts, **options))) == expected
    assert sum(map(len, batches)) == 4 * 300 + len(prompts) * max_tokens
    llm.reset()
    assert llm.placement[0].cache_bytes == 0


def test_a_bad_prompt_is_named_before_any_is_run(llm, monkeypatch):
    batches = record_batches(monkeypatch)
    with pytest.raises(ContextOverflowError, match=r"^Requested tokens .* prompts\[1\]"):
        llm.batch(["Hi", [1] * 600])
    assert not batches


def test_failures(llm):
    prompts = ["Hi", [1] * 600, {"prompt": "Hi", "logits_processor": lambda *_: 1 / 0}, "Ho"]
    results = llm.batch(prompts, return_exceptions=True, **OPTIONS)
    assert list(map(type, results)) == [dict, ContextOverflowError, ZeroDivisionError, dict]
    with pytest.raises(ZeroDivisionError):
        llm.batch(prompts[2:], **OPTIONS)
    llm.reset()
    assert llm.placement[0].cache_bytes == 0


def test_an_unknown_keyword_is_its_prompts_failure(llm):
    prompts = ["Hi", {"prompt": "Hi", "max_token": 1}]
    results = llm.batch(prompts, return_exceptions=True, **OPTIONS)
    assert list(map(type, results)) == [dict, TypeError]
    with pytest.raises(TypeError, match=r"'max_token'.* prompts\[1\]"):
        llm.batch(prompts)


@pytest.mark.parametrize(
    ("prompts", "options", "words"),
    [
        ("Hi", {}, "must be a list"),
        ([{"role": "user", "content": "Hi"}], {}, "either 'prompt' or 'messages'"),
        (["Hi"], {"stream": True}, "cannot stream"),
        ([None], {}, r"prompts\[0\]"),
    ],
)
def test_misuse(llm, prompts, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        llm.batch(prompts, **options)
