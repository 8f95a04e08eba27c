"""WordPiece and BERT's normalizer, against `tokenizers` and llama.cpp's public cases."""

import functools
import re
import sys
import unicodedata
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings, strategies

from support.shared_data import published_vocabulary, vocabulary_cases
from support.texts import PROSE, VARIED
from support.tiny_bert import CLS, SEP, UNK, TinyBert
from support.tiny_gguf import write_gguf
from surefoot import Llama
from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document
from surefoot.convert.vocabulary import vocabulary_metadata
from surefoot.errors import ModelFileError
from surefoot.text.wordpiece import BertNormalizer

REPOS = {True: "sentence-transformers/all-MiniLM-L6-v2", False: "google-bert/bert-base-cased"}


@functools.cache
def settled_characters():
    """`tokenizers` has the categories of an old Unicode, so these are the characters whose category
    is still what it was in 3.2, and the emoji."""
    old, new = unicodedata.ucd_3_2_0.category, unicodedata.category
    characters = map(chr, range(sys.maxunicode + 1))
    kept = [c for c in characters if old(c) == new(c) and new(c) not in ("Cs", "Cn", "Co")]
    return [*kept, "\ue000", "\U000e0080", *map(chr, range(0x1F300, 0x1FB00))]


def load(tmp_path, metadata):
    return Llama(write_gguf(tmp_path / "vocabulary.gguf", metadata, {}), vocab_only=True)


@pytest.fixture(scope="module", params=REPOS, ids=["uncased", "cased"])
def published(request):
    """A real vocabulary as the converter describes it, and in `tokenizers`."""
    path_of = functools.partial(hf_hub_download, REPOS[request.param])
    theirs = tokenizers.Tokenizer.from_file(path_of("tokenizer.json"))
    theirs.no_padding()
    theirs.no_truncation()
    files = ["tokenizer.json", "tokenizer_config.json"]
    checkpoint = Checkpoint("", "", files, lambda name: Path(path_of(name)))
    return vocabulary_metadata(checkpoint, Document("", {}), theirs.get_vocab_size()), theirs


def test_against_tokenizers(published, tmp_path):
    metadata, theirs = published
    ours = load(tmp_path, metadata)

    def check(text):
        assert ours.tokenize(text, special=True) == theirs.encode(text).ids

    edges = ["é" * 100, "é" * 101, "ΟΔΟΣ", "a[MASK]b [mask] [unused1]", "##ing \u2581a a\u2581"]
    for text in [*VARIED, PROSE, *edges, "a".join(map(chr, range(128)))]:
        check(text)
    parts = strategies.sampled_from(settled_characters()) | strategies.sampled_from(
        [" ", "\n", "un", "ing", "The", "é", "\u0301", ".", "#", "[SEP]"]
    )
    settings(max_examples=200)(given(strategies.lists(parts, max_size=20).map("".join))(check))()


def test_a_file_that_does_not_say_whether_it_is_cased(published, tmp_path):
    metadata, theirs = published
    ours = load(tmp_path, {key: v for key, v in metadata.items() if ".normalizer." not in key})
    assert ours.tokenize("The Café") == theirs.encode("The Café").ids


@pytest.mark.parametrize("is_uncased", [False, True])
def test_every_character_is_split_as_in_tokenizers(is_uncased):
    text = " ".join(f"a{character}b" for character in settled_characters())
    normalized = tokenizers.normalizers.BertNormalizer(lowercase=is_uncased).normalize_str(text)
    theirs = tokenizers.pre_tokenizers.BertPreTokenizer().pre_tokenize_str(normalized)
    ours = BertNormalizer(lowercases=is_uncased, strips_accents=is_uncased).normalize(text.encode())
    ours = re.findall(rb"[!-/:-@[-`{-~]|[^ -/:-@[-`{-~]+", ours)  # The engine's part.
    assert b" ".join(ours).decode().split(" a") == " ".join(word for word, _ in theirs).split(" a")


def test_the_public_cases_of_llama_cpp():
    ours = Llama(published_vocabulary("bert-bge"), vocab_only=True)
    cases, expected = vocabulary_cases("bert-bge")
    assert [ours.tokenize(text, add_bos=False) for text in cases] == expected
    assert ours.tokenize("") == [ours.token_bos(), ours.token_eos()] == [101, 102]
    assert ours.detokenize(ours.tokenize("Unaffable GOATS")) == b"unaffable goats"


def test_special_tokens_are_read_only_when_asked(tmp_path):
    ours = load(tmp_path, TinyBert().metadata)
    assert ours.tokenize("[SEP]", special=True) == [CLS, SEP, SEP]
    assert ours.detokenize(ours.tokenize("[SEP]")) == b"[ sep ]"


def test_bytes_that_are_not_utf8_are_dropped(tmp_path):
    ours = load(tmp_path, TinyBert().metadata)
    assert ours.tokenize(b"a\xffb \xf0\x9f") == ours.tokenize(b"ab")


def test_a_megabyte_of_one_word(tmp_path):
    """Quadratic matching, or sorting of the accents, would take hours."""
    ours = load(tmp_path, TinyBert().metadata)
    assert ours.tokenize("a" * 1_000_000) == [CLS, UNK, SEP]
    assert ours.tokenize("a" + "\u0301\u0316" * 250_000) == ours.tokenize("a")


def test_a_vocabulary_without_an_unknown_token(tmp_path):
    with pytest.raises(ModelFileError, match="unknown token"):
        load(tmp_path, TinyBert(metadata={"tokenizer.ggml.unknown_token_id": 999}).metadata)


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_long_text_is_normalized_as_its_pieces_are(is_plain):
    normalize = BertNormalizer(lowercases=is_plain, strips_accents=is_plain).normalize
    codes = [*range(0x3100), *range(0xAC00, 0xAD00), 0x4E00, 0x1F999, 0x2F800, 0x10FFFF]
    pieces = [f"\xe9{chr(code)}".encode() for code in codes]
    assert normalize(b"\xff ".join(pieces)).split() == b" ".join(map(normalize, pieces)).split()
    assert normalize("\u200b".encode() * 2000) == b""
