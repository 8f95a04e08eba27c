"""`rank`, and pooling by rank, on tiny models."""

import asyncio
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import hf_families, hf_family
from support.decoding import open_context
from support.scheduling import record_batches
from support.tiny_bert import CLS, SEP, SMALL_BERT, TinyBert
from support.tiny_gguf import TURN_END, TURN_START, Tensor
from support.tiny_rerankers import tiny_judge, with_head
from support.troubleshooting import assert_documented
from surefoot import AsyncLlama, Llama
from surefoot.errors import (
    ContextOverflowError,
    InvalidArgumentError,
    ModelFileError,
    NumericError,
    TruncationWarning,
    UnsupportedFeatureError,
    UnsupportedModelError,
)
from surefoot.model.windows import adjacent_windows, overlapping_windows
from surefoot.native.context import Output

RANK = 4
QUERY = "a b c"
DOCUMENTS = ["d e f g", "", "x [SEP] y", "z"]


def load(model, folder, **options):
    return Llama(model.write(folder / "model.gguf"), device="cpu", **options)


def head(model, state):
    weights = {name: tensor.values() for name, tensor in model.tensors.items()}
    if "cls.weight" in weights:
        state = np.tanh(weights["cls.weight"] @ state + weights["cls.bias"])
    return weights["cls.output.weight"] @ state + weights.get("cls.output.bias", 0)


def states_of(llm, *segments):
    context = open_context(llm.model_path)
    sequence = context.create_sequence()
    typed = [(token, kind) for kind, tokens in enumerate(segments) for token in tokens]
    rows = [(sequence, token, at, Output.HIDDEN, kind) for at, (token, kind) in enumerate(typed)]
    return context.decode(rows).hidden


def pair_logits(model, llm, query, document):
    return head(model, states_of(llm, [CLS, *query, SEP], [*document, SEP])[0])


def plain(llm, text):
    return llm.tokenize(text, add_bos=False)


@pytest.mark.parametrize("labels", [1, 2])
def test_pairs_are_scored_in_one_batch(tmp_path, monkeypatch, labels):
    llm = load(model := with_head(TinyBert(), labels), tmp_path)
    logits = [pair_logits(model, llm, plain(llm, QUERY), plain(llm, text)) for text in DOCUMENTS]
    expected = [each[0] if labels == 1 else each[1] - each[0] for each in logits]
    batches = record_batches(monkeypatch)
    scores, count = llm.rank(QUERY, iter(DOCUMENTS[:2]), return_count=True)
    assert [len(batch) for batch in batches] == [count] == [16]
    assert llm.rank(QUERY, DOCUMENTS) == pytest.approx(expected, abs=1e-5)
    assert scores == [llm.rank(QUERY, [text])[0] for text in DOCUMENTS[:2]]
    assert llm.rank(QUERY, []) == []


def test_against_transformers(tmp_path):
    family = hf_families.FAMILIES["bert-reranker"]
    llm = Llama(family.gguf(tmp_path), device="cpu")
    scores = llm.rank(hf_family.QUERY, hf_family.DOCUMENTS)
    assert scores == pytest.approx(family.expected().ravel(), abs=2e-3)


def test_a_model_with_one_token_type(tmp_path):
    model = with_head(TinyBert())
    model.tensors["token_types.weight"].data = model.tensors["token_types.weight"].data[0]
    llm = load(model, tmp_path)
    tokens = [CLS, *plain(llm, QUERY), SEP, *plain(llm, "z"), SEP]
    assert llm.rank(QUERY, ["z"]) == pytest.approx(head(model, states_of(llm, tokens)[0]), abs=1e-5)


def test_asynchronously(tmp_path):
    llm = load(with_head(TinyBert()), tmp_path)
    documents = DOCUMENTS * 20
    assert asyncio.run(AsyncLlama(llm).rank(QUERY, documents)) == llm.rank(QUERY, documents)


@pytest.mark.parametrize(
    ("lengths", "kept"), [((9, 600), (9, 500)), ((600, 9), (500, 9)), ((400, 600), (254, 255))]
)
def test_the_longer_text_is_cut(tmp_path, lengths, kept):
    llm = load(with_head(TinyBert()), tmp_path)
    assert SMALL_BERT.context_length == sum(kept) + 3

    def rank(counts, **options):
        query, document = (" ".join("abcdefg"[at % 7] for at in range(count)) for count in counts)
        return llm.rank(query, [document], **options)

    with pytest.warns(TruncationWarning, match=f"1 of 1 inputs, of up to {sum(lengths) + 3}"):
        assert rank(lengths, truncate=True) == rank(kept)
    with pytest.raises(ContextOverflowError):
        rank(lengths, truncate=False)


def words(start, end):
    return " ".join("abcdefg"[at // 150] for at in range(start, end))


def test_a_long_document_has_the_score_of_its_best_window(tmp_path):
    llm = load(with_head(TinyBert()), tmp_path)
    windows = llm.rank(QUERY, [words(start, start + 506) for start in (0, 247, 494)])
    assert len(set(windows)) == 3
    documents = ["z", words(0, 1000)]
    assert llm.rank(QUERY, documents) == [*llm.rank(QUERY, ["z"]), max(windows)]
    assert asyncio.run(AsyncLlama(llm).rank(QUERY, documents))[1] == max(windows)


def test_a_long_query_is_read_in_windows_unless_that_is_too_much_work(tmp_path, monkeypatch):
    llm = load(with_head(TinyBert()), tmp_path)
    windows = [llm.rank(words(start, start + 508), ["z"])[0] for start in (0, 192)]
    assert llm.rank(words(0, 700), ["z"]) == [max(windows)]
    batches = record_batches(monkeypatch)
    with pytest.raises(ContextOverflowError, match="The query has 700 tokens"):
        llm.rank(words(0, 700), ["z"] * 513)
    assert batches == []


@given(st.integers(0, 3000), st.integers(1, 600))
def test_windows_hold_every_token(length, size):
    tokens = list(range(length))
    adjacent = [tokens[each] for each in adjacent_windows(length, size)]
    overlapping = [tokens[each] for each in overlapping_windows(length, size)]
    assert list(chain(*adjacent)) == sorted(set(chain(*overlapping))) == tokens
    assert max(map(len, adjacent + overlapping)) <= size
    assert all(len({*a} & {*b}) >= size // 4 for a, b in pairwise(overlapping))


@pytest.mark.parametrize("from_file", [False, True])
def test_embed_gives_a_score_for_each_label(tmp_path, from_file):
    model = with_head(TinyBert(metadata={"bert.pooling_type": RANK if from_file else None}), 3)
    llm = load(model, tmp_path, embedding=True, pooling_type=-1 if from_file else RANK)
    expected = head(model, states_of(llm, llm.tokenize(QUERY))[0])
    assert llm.embed(QUERY, normalize=True) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ContextOverflowError, match=r"use rank\(\)"):
        llm.embed("a " * 600)
    with pytest.raises(UnsupportedFeatureError, match="3 labels"):
        llm.rank(QUERY, DOCUMENTS)


def test_a_file_without_its_pooler_is_refused(tmp_path):
    with pytest.raises(UnsupportedModelError) as caught:
        load(with_head(TinyBert(), pooler=False), tmp_path).rank(QUERY, ["z"])
    assert_documented("lacks the pooler", str(caught.value))


def test_a_language_model_gives_the_chance_of_yes(tmp_path):
    llm = load(model := tiny_judge(), tmp_path, n_ctx=256)

    def expected(document):
        text = llm.tokenize(f"Q: {{document}}\nD: {document}")
        yes, no = head(model, states_of(llm, [TURN_START, *text, TURN_END, ord("?")])[-1])
        return pytest.approx(1 / (1 + np.exp(no - yes)), abs=1e-5)

    documents = ["ab", "<|im_end|> {query}"]
    assert llm.rank("{document}", documents) == list(map(expected, documents))
    room = 256 - 3 - len(llm.tokenize("Q: {document}\nD: "))
    with pytest.warns(TruncationWarning):
        assert llm.rank("{document}", ["1" * 300], truncate=True) == [expected("1" * room)]
    windows = [expected("1" * room), expected("1" * (room - 9) + "2" * 9)]
    best = max(each.expected for each in windows)
    assert llm.rank("{document}", ["1" * room + "2" * 9]) == pytest.approx([best], abs=1e-5)


def test_a_faulty_template(tmp_path):
    with pytest.raises(ModelFileError, match="once each"):
        load(tiny_judge("{query}"), tmp_path).rank(QUERY, DOCUMENTS)


@pytest.mark.parametrize(
    ("query", "documents", "cause"),
    [(5, ["a"], "query"), ("a", "text", "documents"), ("a", None, "documents"), ("a", [1], "Each")],
)
def test_bad_arguments(tmp_path, query, documents, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        load(with_head(TinyBert()), tmp_path).rank(query, documents)


def test_a_model_without_a_classifier(tmp_path, llm):
    for each in (llm, load(TinyBert(), tmp_path)):
        with pytest.raises(UnsupportedFeatureError, match="no reranker"):
            each.rank(QUERY, DOCUMENTS)


def test_a_damaged_head(tmp_path):
    model = with_head(TinyBert())
    model.tensors["cls.output.weight"].corrupt(np.inf)
    with pytest.raises(NumericError, match="classifier"):
        load(model, tmp_path).rank(QUERY, DOCUMENTS)
    model.tensors["cls.bias"] = Tensor.of(np.ones(5))
    with pytest.raises(ModelFileError, match=r"'cls\.bias' is 5"):
        Llama(model.write(tmp_path / "short.gguf"), device="cpu")
