"""`eval`, `scores`, `generate` and the other calls that act on the model's own sequence."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from types import SimpleNamespace

import numpy as np
import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.replies import NO_END, saying
from support.scheduling import record_batches
from surefoot import Llama
from surefoot.errors import ContextOverflowError, OutOfMemoryError
from surefoot.scheduler import batching
from surefoot.scheduler.cache.sequence import Sequence

TOKENS = random_tokens(300)


@pytest.fixture
def context(tiny_path):
    return open_context(tiny_path)


@pytest.fixture
def scoring_llm(tiny_path):
    with Llama(tiny_path, device="cpu", logits_all=True) as llm:
        yield llm


def greedy(context, tokens, count):
    reply = []
    for _ in range(count):
        reply.append(int(logits_of(context, tokens + reply)[-1].argmax()))
    return reply


def test_eval_appends(llm, context):
    assert (llm.n_tokens, llm.scores.shape) == (0, (0, llm.n_vocab()))
    llm.eval(TOKENS[:100])
    llm.eval([])
    llm.eval(np.array(TOKENS[100:]))
    assert (llm.n_tokens, llm.eval_tokens, llm.input_ids.tolist()) == (300, TOKENS, TOKENS)
    assert_same_bits(llm.scores[llm.n_tokens - 1], logits_of(context, TOKENS)[-1])
    assert not llm.scores[:-1].any()


def test_logits_all(scoring_llm, context):
    for start, end in [(0, 1), (1, 2), (2, 290), (290, 300)]:
        scoring_llm.eval(TOKENS[start:end])
    assert_same_bits(scoring_llm.scores, logits_of(context, TOKENS))


def test_lowering_n_tokens_rewinds(scoring_llm, context):
    scoring_llm.eval(TOKENS)
    scoring_llm.n_tokens = 70
    assert_same_bits(scoring_llm.scores, logits_of(context, TOKENS[:70]))
    scoring_llm.eval([1, 2])
    assert_same_bits(scoring_llm.scores, logits_of(context, [*TOKENS[:70], 1, 2]))


def test_reset(llm, context):
    llm.eval(TOKENS)
    llm.reset()
    assert (llm.n_tokens, llm.placement[0].cache_bytes) == (0, 0)
    llm.eval([1, 2])
    assert_same_bits(llm.scores[-1], logits_of(context, [1, 2])[-1])


def test_a_completion_leaves_all_but_its_last_token_evaluated(scoring_llm, context):
    scoring_llm.eval(TOKENS)
    scoring_llm([*TOKENS[:100], 1], logits_processor=saying("abc"), max_tokens=3)
    assert scoring_llm.eval_tokens == [*TOKENS[:100], 1, *b"ab"]
    assert_same_bits(scoring_llm.scores, logits_of(context, scoring_llm.eval_tokens))


def test_eval_during_a_stream_disturbs_neither(scoring_llm, context):
    options = {"seed": 1, "max_tokens": 40, "logit_bias": NO_END, "stream": True}
    expected = [chunk["choices"] for chunk in scoring_llm(TOKENS[:50], **options)]
    stream = scoring_llm(TOKENS[:50], **options)
    chunks = [next(stream)]
    evaluated = scoring_llm.eval_tokens
    scoring_llm.eval([1, 2])
    chunks += stream
    assert [chunk["choices"] for chunk in chunks] == expected
    assert scoring_llm.eval_tokens == [*evaluated, 1, 2]
    assert_same_bits(scoring_llm.scores, logits_of(context, [*evaluated, 1, 2]))


def test_generate_does_not_run_ahead(llm, context, monkeypatch):
    stream = llm.generate(TOKENS[:20], temp=0)
    reply = list(islice(stream, 10))
    assert reply == greedy(context, TOKENS[:20], 10)
    assert llm.eval_tokens == TOKENS[:20] + reply[:-1]
    batches = record_batches(monkeypatch)
    llm([1], max_tokens=5, logit_bias=NO_END)
    assert list(map(len, batches)) == [1] * 5
    assert next(stream) == greedy(context, TOKENS[:20], 11)[-1]


def test_generate_takes_tokens_that_are_sent(llm, context):
    stream = llm.generate(TOKENS[:20], temp=0)
    first = next(stream)
    second, third = stream.send([1, 2, 3]), next(stream)
    assert [second, third] == greedy(context, [*TOKENS[:20], first, 1, 2, 3], 2)
    assert llm.eval_tokens == [*TOKENS[:20], first, 1, 2, 3, second]


@pytest.mark.parametrize("more", [[], [1, 2]])
def test_generate_without_reset_carries_on(llm, context, more):
    llm.eval(TOKENS[:20])
    reply = list(islice(llm.generate(more, temp=0, reset=False), 5))
    assert reply == greedy(context, TOKENS[:20] + more, 5)


def test_generate_samples_as_a_completion_does(llm):
    settings = {
        "top_k": 12, "typical_p": 0.9, "top_p": 0.8, "min_p": 0.2,
        "repeat_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": -0.7,
        "logits_processor": lambda _, scores: np.where(np.arange(len(scores)) < 256, scores, -99),
    }  # fmt: skip
    llm.set_seed(3)
    reply = list(islice(llm.generate([1], temp=1.3, **settings), 60))
    llm.set_seed(3)
    llm([1], temperature=1.3, max_tokens=61, **settings)
    assert llm.eval_tokens == [1, *reply]


def test_generate_goes_past_end_tokens_until_a_criterion_stops_it(llm):
    stream = llm.generate(
        [1], logits_processor=saying("a"), stopping_criteria=lambda ids, _: len(ids) == 4
    )
    assert list(stream) == [ord("a"), llm.token_eos(), llm.token_eos()]


def test_generate_raises_at_the_end_of_the_context(llm):
    stream = llm.generate([5] * (llm.n_ctx() - 2))
    assert len(list(islice(stream, 3))) == 3
    with pytest.raises(
        ContextOverflowError, match=r"^Requested tokens \(513\) .* 512 tokens: generation"
    ):
        next(stream)
    assert llm.n_tokens == llm.n_ctx()


@pytest.mark.parametrize(
    "append",
    [Llama.eval, lambda llm, tokens: next(llm.generate(tokens, reset=False))],
    ids=["eval", "generate"],
)
def test_threads_append_one_after_another(llm, context, monkeypatch, append):
    monkeypatch.setattr(batching, "CALL_SECONDS", 0)  # So that each call takes several steps.
    for _ in range(5):
        llm.reset()
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(append, [llm] * 6, [[token] * 80 for token in range(6)]))
        runs = sorted((token, len(list(run))) for token, run in groupby(llm.eval_tokens))
        assert runs == [(token, 80) for token in range(6)]
    assert_same_bits(llm.scores[-1], logits_of(context, llm.eval_tokens)[-1])


def test_eval_does_not_go_through_the_earlier_tokens(llm, monkeypatch):
    llm.eval(TOKENS)
    monkeypatch.delattr("surefoot.scheduler.job.common_prefix")
    batches = record_batches(monkeypatch)
    llm.eval([1])
    assert [[row[1:3] for row in rows] for rows in batches] == [[(1, len(TOKENS))]]


def test_scores_can_be_worked_on_in_place(llm, scoring_llm):
    for model in (llm, scoring_llm):
        model.eval([1, 2])
        logits = model.scores[-1]
        logits -= logits.max()
        assert logits.max() == 0
        model.eval([3])
    np.testing.assert_array_equal(llm.scores[-1], scoring_llm.scores[-1])


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems count unwritten pages")
def test_scores_may_be_larger_than_memory():
    sequence = Sequence(SimpleNamespace(vocab_size=2**18), 0)
    sequence.record([0] * 2**20, np.ones((1, 2**18), np.float32))
    scores = sequence.scores()
    assert (scores.nbytes, scores[-1].all(), scores[-2].any()) == (2**40, True, False)


def test_scores_that_cannot_be_mapped_are_a_typed_error():
    sequence = Sequence(SimpleNamespace(vocab_size=2**58), 0)
    sequence.tokens = [0]
    with pytest.raises(OutOfMemoryError, match="logits"):
        sequence.scores()
