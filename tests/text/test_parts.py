"""A long text is tokenized in parts: to the same tokens, in little memory, and only so far."""

import random
import tracemalloc
from itertools import islice

import pytest
from gguf import TokenType

from support.hf_tokenizers import (
    DISTINCT_PRE_TOKENIZERS,
    convert_vocabulary,
    save_tokenizer,
    write_unsplit_bpe,
    write_vocabulary,
)
from support.sizes import some_quick
from support.texts import PROSE, VARIED
from surefoot import Llama
from surefoot.errors import ContextOverflowError
from surefoot.native.vocabulary import Vocabulary
from surefoot.text import cutting, encoders, tokenizer, words

HUGE = 15_000_000
_ODD = [b"\xff", b"\xe2\x96", "▁".encode(), b"<unk>", b"<|user|> ", b"</s>", b"aaaa" * 300]
_FRAGMENTS = [*map(str.encode, [*VARIED, *PROSE.split(" "), *" " * 200]), *_ODD * 5]


def tokenizer_of(path, **overrides):
    overrides = {f"tokenizer.ggml.{key}": value for key, value in overrides.items()}
    return Llama(path, vocab_only=True, kv_overrides=overrides).core_model.tokenizer


def small_vocabulary(path, model, extra=(), **settings):
    """With no byte tokens, so that much is unknown."""
    pieces = [*"▁aehnot,中", "aa", "aaaa", "he", "the", "▁the", "▁a", "▁t", "on", "▁,", *extra]
    path = write_vocabulary(
        path,
        model=model,
        tokens=["<unk>", *pieces],
        token_type=[int(TokenType.UNKNOWN)] + [int(TokenType.NORMAL)] * len(pieces),
        scores=[-1 - index / 7 for index in range(len(pieces) + 1)],
        unknown_token_id=0,
        **settings,
    )
    return tokenizer_of(path)


def assert_parts_change_nothing(ours, monkeypatch):
    rng = random.Random(0)
    texts = [b"".join(rng.choices(_FRAGMENTS, k=rng.randint(1, 60))) for _ in range(40)]
    texts += [text.replace(b" ", b"") for text in texts[:10]]
    whole = [ours.tokenize(text, add_bos=True, special=True) for text in texts]
    # A word longer than a part is never taken whole, so a part must hold the longest token.
    longest = max(len(ours.piece(token)) for token in range(ours.size))
    for size in (longest, longest + 7):
        for module in (cutting, encoders, tokenizer, words):
            monkeypatch.setattr(module, "PART_SIZE", size)
        for text, tokens in zip(texts, whole, strict=True):
            assert list(ours.stream(text, add_bos=True, special=True)) == tokens
            assert ours.tokenize(text, add_bos=True, special=True, limit=len(tokens)) == tokens


@pytest.mark.parametrize(
    "name", some_quick(DISTINCT_PRE_TOKENIZERS, ["llama-bpe", "deepseek-llm", "tekken-num3"])
)
def test_each_pre_tokenizer(tmp_path, monkeypatch, name):
    path = write_unsplit_bpe(tmp_path / "v.gguf", None)
    ours = tokenizer_of(path, pre=name, **{"normalizer.nfc": True})
    assert_parts_change_nothing(ours, monkeypatch)


@pytest.mark.parametrize("family", ["gemma", "gemma4", "phi3"])
def test_character_bpe(tmp_path, monkeypatch, family):
    save_tokenizer(family, tmp_path / "folder")
    path = convert_vocabulary(tmp_path / "folder", tmp_path / "v.gguf", family)
    assert_parts_change_nothing(tokenizer_of(path), monkeypatch)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("llama", {}),
        ("bert", {}),
        ("t5", {}),
        ("t5", {"remove_extra_whitespaces": True}),
        ("t5", {"add_space_prefix": False}),
        ("t5", {"extra": ["e▁"]}),
    ],
    ids=str,
)
def test_vocabularies_with_an_unknown_token(tmp_path, monkeypatch, model, settings):
    ours = small_vocabulary(tmp_path / "v.gguf", model, **settings)
    assert_parts_change_nothing(ours, monkeypatch)


@pytest.fixture
def encoded_bytes(monkeypatch):
    sizes = []
    for name in ("encode", "encode_in_runs"):
        method = getattr(Vocabulary, name)

        def counted(self, text, *rest, method=method):
            sizes.append(len(text))
            return method(self, text, *rest)

        monkeypatch.setattr(Vocabulary, name, counted)
    return sizes


@pytest.mark.parametrize("unit", ["the cat ", "a", " ", "a,", "中", "<unk>"])
@pytest.mark.parametrize("model", ["gpt2", "llama"])
def test_a_huge_text_is_refused_after_a_little_of_it(tmp_path, llm, encoded_bytes, model, unit):
    ours = (
        llm.core_model.tokenizer
        if model == "gpt2"
        else small_vocabulary(tmp_path / "v.gguf", model)
    )
    text = (unit + "a" * (unit == "中")) * (HUGE // len(unit.encode()))
    with pytest.raises(
        ContextOverflowError, match=r"\(at least \d+\) exceed context window of 512"
    ):
        ours.tokenize_prompt(text, limit=512)
    assert sum(encoded_bytes) < 200_000


def test_a_huge_text_that_has_few_tokens_is_not_refused(tmp_path):
    ours = small_vocabulary(tmp_path / "v.gguf", "bert")
    text = "the" + " " * 1_000_000 + "a"
    assert ours.tokenize_prompt(text, limit=512) == ours.tokenize_prompt("the a")
    ours.check_fits(text, 512)


def test_a_part_of_a_prompt_is_refused_only_if_it_is_far_too_long(llm):
    ours, text = llm.core_model.tokenizer, "1" * 100_000
    ours.check_fits(text, 50_000)
    ours.check_fits(" " * 100_000 + "1", 512)  # Templates strip it.
    with pytest.raises(ContextOverflowError, match="context window of 40000"):
        ours.check_fits(text, 40_000)


@pytest.mark.parametrize("unit", ["the cat ", "a,", "a"])
@pytest.mark.parametrize("model", ["gpt2", "llama", "bert", "t5"])
def test_a_stream_does_not_hold_a_texts_tokens(tmp_path, llm, model, unit):
    ours = (
        llm.core_model.tokenizer
        if model == "gpt2"
        else small_vocabulary(tmp_path / "v.gguf", model)
    )
    text = unit.encode() * (2_000_000 // len(unit))
    tracemalloc.start()
    try:
        assert list(islice(ours.stream(text, add_bos=False, special=False), 10))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Of the text, a copy or two; of an unbroken word, also four bytes for each token that may be.
    assert peak < (8 if unit == "a" or model == "t5" else 3) * len(text)
