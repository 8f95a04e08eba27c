"""Composing text, for the vocabularies that were trained so."""

import unicodedata

import pytest
import tokenizers
from hypothesis import given, settings, strategies

from support.replies import text_of
from support.shared_data import published_vocabulary
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama, LlamaGrammar
from surefoot.text.nfc import to_nfc

# Of several classes. Some decompose, and the last two start a character of their own.
_MARKS = strategies.text("\u0301\u0308\u0323\u0327\u0344\u0f73\u0f71\u093c\u093e\u0dcf", max_size=9)
_LETTERS = strategies.text("aoe 中\u1112\u1161\u11ab\u212b\u0dd9\u1ec7", max_size=3)
_RUNS = strategies.tuples(_LETTERS, _MARKS, strategies.sampled_from([1, 70]))


@settings(max_examples=200)
@given(strategies.lists(_RUNS, max_size=3))
def test_against_tokenizers(runs):
    text = "".join(letters + marks * count for letters, marks, count in runs)
    assert to_nfc(text.encode()).decode() == tokenizers.normalizers.NFC().normalize_str(text)


def test_a_megabyte_of_accents_out_of_order():
    """`unicodedata` alone would take 10^11 steps."""
    count = 250_000
    expected = "\u1ea1" + "\u0323" * (count - 1) + "\u0301" * count
    assert to_nfc(("a" + "\u0301\u0323" * count).encode()) == expected.encode()


def test_other_bytes_stay():
    assert to_nfc(b"\xffe\xcc\x81\xcc") == b"\xff\xc3\xa9\xcc"


@pytest.mark.full
@pytest.mark.parametrize(("name", "composes"), [("qwen2", True), ("llama-bpe", False)])
def test_a_file_that_does_not_say_is_known_by_its_vocabulary(name, composes):
    llm = Llama(published_vocabulary(name), vocab_only=True)
    text = "Café, 한국어, Tiếng Việt"
    assert (llm.tokenize(unicodedata.normalize("NFD", text)) == llm.tokenize(text)) == composes


def test_a_grammar_can_still_ask_for_a_decomposed_letter(tmp_path):
    model = TinyModel("F32", SMALL, metadata={"tokenizer.ggml.normalizer.nfc": True})
    llm = Llama(model.write(tmp_path / "model.gguf"), device="cpu")
    assert llm.tokenize("e\u0301") == list("é".encode())
    grammar = LlamaGrammar.from_string('root ::= "cafe\u0301 cafe\u0301 noir"')
    assert text_of(llm("1", grammar=grammar, max_tokens=30)) == "cafe\u0301 cafe\u0301 noir"
