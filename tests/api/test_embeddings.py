"""`embed` and `create_embedding`, on encoders and on decoders."""

import asyncio
import itertools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from support.decoding import open_context, random_tokens
from support.scheduling import record_batches
from support.tiny_bert import CLS, SEP, SMALL_BERT, TinyBert, hidden_states
from support.tiny_gguf import Tensor
from surefoot import AsyncLlama, Llama
from surefoot.errors import (
    ContextOverflowError,
    InvalidArgumentError,
    NumericError,
    StateError,
    TruncationWarning,
    UnsupportedFeatureError,
)
from surefoot.model.requests import EmbedRequest
from surefoot.native.context import Attention, Context
from surefoot.scheduler import batching

NONE, MEAN, FIRST, LAST, RANK = range(5)
TEXTS = ["a b c", "", "The quick brown fox. " * 12, "z", "jumps over " * 30]


@pytest.fixture(scope="module")
def bert_path(tmp_path_factory):
    return TinyBert().write(tmp_path_factory.mktemp("bert") / "bert.gguf")


@pytest.fixture(params=["encoder", "decoder"])
def path(request, bert_path, tiny_path):
    return bert_path if request.param == "encoder" else tiny_path


def load(path, **options):
    return Llama(path, device="cpu", embedding=True, **options)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        (NONE, lambda states: states),
        (MEAN, lambda states: states.mean(0)),
        (FIRST, lambda states: states[0]),
        (LAST, lambda states: states[-1]),
    ],
)
def test_pooling(path, pooling, pool):
    llm, context = load(path, pooling_type=pooling), open_context(path)
    assert llm.pooling_type() == pooling
    for text, vector, unit in zip(TEXTS, llm.embed(TEXTS), llm.embed(TEXTS, True), strict=True):
        expected = pool(hidden_states(context, llm.tokenize(text) or [llm.token_bos()]))
        np.testing.assert_allclose(vector, expected, atol=1e-5)
        length = np.linalg.norm(expected, axis=-1, keepdims=True)
        np.testing.assert_allclose(unit, expected / length, atol=1e-5)


def test_shapes_and_counts(bert_path):
    llm = load(bert_path)
    assert (llm.pooling_type(), llm.n_embd(), llm.token_nl()) == (MEAN, 32, -1)
    vector, count = llm.embed("a b c", return_count=True)
    assert (len(vector), type(vector[0]), count) == (32, float, 5)
    assert llm.embed([]) == []
    assert llm.create_embedding(["a b c", "z"], model="mine") == {
        "object": "list",
        "data": [
            {"object": "embedding", "embedding": vector, "index": 0},
            {"object": "embedding", "embedding": llm.embed("z"), "index": 1},
        ],
        "model": "mine",
        "usage": {"prompt_tokens": 8, "total_tokens": 8},
    }
    assert pickle.loads(pickle.dumps(llm)).embed("a b c") == vector


def test_an_embedding_ignores_its_neighbours_and_other_callers(path):
    texts = [text[:length] for text in TEXTS for length in range(1, 300, 17)]
    alone = list(map(load(path, pooling_type=MEAN, n_threads=1).embed, texts))
    llm = load(path, pooling_type=MEAN, n_threads=2)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(llm.embed, [texts] * 3)) == [alone] * 3


def test_an_encoder_gets_whole_inputs_and_many_to_a_call(bert_path, monkeypatch):
    monkeypatch.setattr(batching, "FEWEST_ROWS", 100)
    monkeypatch.setattr(batching, "MOST_ROWS", 100)
    llm, batches = load(bert_path), record_batches(monkeypatch)
    llm.embed([random_tokens(length) for length in (30, 30, 30, 30, 400, 60, 40, 2)])
    lengths = [
        [len(list(rows)) for _, rows in itertools.groupby(batch, lambda row: row[0])]
        for batch in batches
    ]
    assert lengths == [[30, 30, 30], [30], [400], [60, 40], [2]]


def test_embedding_leaves_a_decoders_own_sequence_alone(tiny_path):
    llm = load(tiny_path, pooling_type=LAST)
    llm.eval([1, 2, 3])
    scores = llm.scores[-1].copy()
    llm.embed(TEXTS)
    assert llm.eval_tokens == [1, 2, 3]
    np.testing.assert_array_equal(llm.scores[-1], scores)


def test_input_is_cut_only_when_asked_and_keeps_its_frame(bert_path):
    llm = load(bert_path, n_batch=8, n_ubatch=8, n_ctx=4096)
    assert llm.n_ctx() == 512
    whole, count = llm.embed("a " * 510, return_count=True)
    assert count == 512
    with pytest.warns(TruncationWarning, match="1 of 2 inputs, of up to 602 .* context of 512"):
        assert llm.embed(["a " * 510 + "b " * 90, "c"], truncate=True)[0] == whole
    assert llm.embed([[CLS, *llm.tokenize("a " * 510, add_bos=False), SEP]]) == [whole]
    with pytest.raises(ContextOverflowError, match=r"\(513\) exceed context window of 512"):
        llm.embed("a " * 511, truncate=False)


def test_token_ids_are_cut_plainly(path):
    llm, tokens = load(path, n_ctx=256, pooling_type=MEAN), [*random_tokens(299), 9]
    with pytest.warns(TruncationWarning):
        assert llm.embed([tokens], truncate=True) == llm.embed([tokens[:256]])
    assert len(tokens) == 300


@pytest.mark.parametrize("pooling", [MEAN, FIRST, LAST])
def test_a_long_text_is_the_mean_of_its_windows(bert_path, pooling):
    llm, parts = load(bert_path, pooling_type=pooling), ["a " * 366, "b " * 367, "c " * 367]
    expected = np.average(llm.embed(parts), 0, [366, 367, 367])
    vectors, count = llm.embed(["z", "".join(parts)], return_count=True)
    assert (vectors[0], count) == (llm.embed("z"), 3 + 1102)
    np.testing.assert_allclose(vectors[1], expected, atol=1e-12)
    assert llm.create_embedding("".join(parts))["data"][0]["embedding"] == vectors[1]
    assert asyncio.run(AsyncLlama(llm).embed("".join(parts))) == vectors[1]
    assert np.linalg.norm(llm.embed("".join(parts), normalize=True)) == pytest.approx(1)


def test_the_last_token_of_a_long_text_counts(path):
    llm, tokens = load(path, n_ctx=256, pooling_type=MEAN), random_tokens(700)
    first, second = llm.embed([[*tokens, 9], [*tokens, 10]])
    assert first != second


def test_without_pooling_a_long_text_has_a_row_for_each_token(bert_path):
    llm = load(bert_path, pooling_type=NONE)
    first, second = llm.embed(["a " * 300, "b " * 300])
    assert llm.embed("a " * 300 + "b " * 300) == first[:-1] + second[1:]


@pytest.mark.parametrize("input", [None, 3, [None], [[]], [[10**6]], ["a", 1.5]], ids=repr)
def test_bad_input(bert_path, input):
    with pytest.raises(InvalidArgumentError):
        load(bert_path).embed(input)


def test_only_a_decoder_needs_embedding_true(bert_path, tiny_path):
    assert Llama(bert_path, device="cpu").embed("a") == load(bert_path).embed("a")
    with pytest.raises(StateError, match="embedding=True"):
        Llama(tiny_path, device="cpu").embed("a")


def test_pooling_by_rank_needs_a_classifier(bert_path, tmp_path):
    with pytest.raises(UnsupportedFeatureError, match="pooling_type"):
        load(bert_path, pooling_type=RANK)
    reranker = TinyBert(metadata={"bert.pooling_type": RANK}).write(tmp_path / "reranker.gguf")
    with pytest.raises(UnsupportedFeatureError, match="reranker"):
        load(reranker).embed("a")
    assert load(reranker, pooling_type=MEAN).embed("a") == load(bert_path).embed("a")


@pytest.mark.parametrize(("value", "attention"), [(0, Attention.CAUSAL), (1, Attention.BOTH_WAYS)])
def test_attention_type(path, value, attention):
    tokens = random_tokens(200)
    expected = hidden_states(open_context(path, attention=attention), tokens)
    got = load(path, pooling_type=NONE, attention_type=value).embed([tokens])
    np.testing.assert_array_equal(got[0], expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda llm: llm("a"),
        lambda llm: llm("a", stream=True),
        lambda llm: llm.create_chat_completion([{"role": "user", "content": "a"}]),
        lambda llm: llm.batch(["a"]),
        lambda llm: llm.generate([5]),
        lambda llm: llm.eval([5]),
        lambda llm: llm.sample(),
    ],
)
def test_generation_is_refused(bert_path, tiny_path, call):
    with pytest.raises(UnsupportedFeatureError, match="embedding model, which cannot generate"):
        call(load(bert_path))
    with pytest.raises(UnsupportedFeatureError, match="attends both ways"):
        call(load(tiny_path, attention_type=1))


@pytest.mark.parametrize("words", [["run", "Hello"], ["bench"]], ids=str)
def test_the_commands_refuse_an_encoder(bert_path, words):
    command = [sys.executable, "-m", "surefoot", words[0], bert_path, *words[1:], "--device=cpu"]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "embedding model, which cannot generate" in done.stderr


def test_a_numeric_fault_raises_and_spoils_nothing(tmp_path):
    model = TinyBert(shape=replace(SMALL_BERT, context_length=8))
    expected = load(model.write(tmp_path / "sound.gguf")).embed(["a", "b"])
    positions = model.tensors["position_embd.weight"].values()
    positions[7] = np.nan
    model.tensors["position_embd.weight"] = Tensor.of(positions)
    llm = load(model.write(tmp_path / "damaged.gguf"))
    with pytest.raises(NumericError):
        llm.embed(["a", "a b c d e f", "b"])
    assert llm.embed(["a", "b"]) == expected


def test_an_interrupt_costs_another_caller_nothing(path, monkeypatch):
    """The interrupt comes after the engine has run the other caller's rows."""
    llm, decode = load(path, pooling_type=MEAN), Context.decode
    expected = llm.embed(TEXTS[2])

    def interrupted(context, rows):
        decode(context, rows)
        raise KeyboardInterrupt

    other = llm.core_model.embed(EmbedRequest([TEXTS[2]]))
    other.poll()
    with monkeypatch.context() as patch:
        patch.setattr(Context, "decode", interrupted)
        with pytest.raises(KeyboardInterrupt):
            llm.embed(TEXTS)
    [measured] = other.run()
    assert measured.values[0].tolist() == expected == llm.embed(TEXTS[2])
