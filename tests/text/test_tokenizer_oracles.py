"""Token ids against the libraries that models are trained with, and llama.cpp's public cases."""

import re

import pytest
import sentencepiece
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings, strategies

from support.hf_models import make_llama_folder
from support.hf_tokenizers import DISTINCT_PRE_TOKENIZERS, with_pre_tokenizer, write_unsplit_bpe
from support.shared_data import REPOSITORY, published_vocabulary, vocabulary_cases
from support.texts import ANY_TEXT, PROSE, VARIED
from surefoot import Llama
from surefoot.store import convert_model
from surefoot.text.pretokenizers import PRE_TOKENIZERS

CHAT = "<|im_start|>user\nHi <|im_end|> there<|im_end|>\n<|im_start|><|im_start|>"


def vocabulary(path, **options):
    return Llama(path, device="cpu", vocab_only=True, **options)


def agree_on_any_text(check, examples=400):
    for text in [*VARIED, PROSE]:
        check(text)
    settings(max_examples=examples)(given(ANY_TEXT)(check))()


@pytest.fixture(scope="module")
def smollm(smollm_repo, smollm_f16):
    # The published file itself: transformers swaps its pre-tokenizer for plain GPT-2's.
    theirs = tokenizers.Tokenizer.from_file(hf_hub_download(smollm_repo, "tokenizer.json"))
    return vocabulary(smollm_f16), theirs


@pytest.fixture(scope="module")
def spm(tmp_path_factory):
    folder = make_llama_folder(tmp_path_factory.mktemp("spm"), tokenizer="spm")
    path = convert_model(folder, folder.with_suffix(".gguf"), progress=False)
    return vocabulary(path), folder


def test_smollm_against_tokenizers(smollm):
    ours, theirs = smollm

    def check(text):
        assert ours.tokenize(text.encode(), special=True) == theirs.encode(text).ids

    check(CHAT)
    agree_on_any_text(check, examples=1500)


def test_smollm_reads_control_tokens_only_when_asked(smollm):
    ours, theirs = smollm
    plain = tokenizers.Tokenizer.from_str(theirs.to_str())
    plain.encode_special_tokens = True
    assert ours.tokenize(CHAT) == plain.encode(CHAT).ids != ours.tokenize(CHAT, special=True)


def test_smollm_detokenizes_as_tokenizers_does(smollm):
    ours, theirs = smollm
    tokens = list(range(theirs.get_vocab_size()))
    assert ours.n_vocab() == len(tokens)
    for special in (False, True):
        text = ours.detokenize(tokens, special=special).decode(errors="replace")
        assert text == theirs.decode(tokens, skip_special_tokens=not special)


@pytest.mark.parametrize("name", DISTINCT_PRE_TOKENIZERS)
def test_each_pre_tokenizer_splits_as_tokenizers_does(tmp_path, name):
    """The two libraries have different regex engines, and we respell some patterns."""
    path = write_unsplit_bpe(tmp_path / "vocabulary.gguf", None)
    ours = vocabulary(path, kv_overrides={"tokenizer.ggml.pre": name})
    theirs = with_pre_tokenizer(name)

    def check(text):
        assert ours.tokenize(text) == theirs.encode(text).ids

    agree_on_any_text(check, examples=100)


def test_sentencepiece(spm):
    ours, folder = spm
    theirs = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))

    def check(text):
        tokens = ours.tokenize(text)
        assert tokens == theirs.encode(text, add_bos=True)
        assert ours.tokenize(text, add_bos=False) == tokens[1:]
        assert ours.detokenize(tokens).decode() == theirs.decode(tokens)

    check("the \u2581mark of a space\u2581")
    agree_on_any_text(check)


def test_sentencepiece_around_control_tokens(spm):
    ours, folder = spm
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant"
    assert ours.tokenize(text, special=True) == theirs.encode(text).ids


@pytest.mark.parametrize("name", ["gpt-2", "starcoder", "llama-spm"])
def test_the_public_cases_of_llama_cpp(name):
    ours = vocabulary(published_vocabulary(name))
    cases, expected = vocabulary_cases(name)
    assert [ours.tokenize(text, add_bos=False) for text in cases] == expected
    assert [ours.detokenize(ours.tokenize(text)) for text in cases] == cases


@pytest.mark.parametrize("kind", ["bpe", "spm"])
def test_any_bytes_survive_a_round_trip(llm, spm, kind):
    model = {"bpe": llm, "spm": spm[0]}[kind]
    broken = strategies.sampled_from([b"\xff", b"\xc3", b"\xf0\x9f\xa6", b"\xed\xa0\x80", b"\x80"])
    parts = strategies.binary(max_size=6) | broken | ANY_TEXT.map(str.encode)

    @given(strategies.lists(parts, max_size=5).map(b"".join))
    def check(text):
        text = text.replace("\u2581".encode(), b" ")  # SentencePiece cannot tell the two apart.
        assert model.detokenize(model.tokenize(text)) == text

    check()


def test_the_manual_lists_every_pre_tokenizer():
    manual = (REPOSITORY / "docs/tokenizers.md").read_text(encoding="utf-8")
    table = manual.split("| Splits as |")[1].split("\n\n")[0].partition("\n")[2]
    assert sorted(re.findall("`(.+?)`", table)) == sorted(PRE_TOKENIZERS)
