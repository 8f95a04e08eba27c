"""Each family's tokenizer files, converted and then held against transformers."""

import base64
import json
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from huggingface_hub import snapshot_download
from hypothesis import given, settings, strategies

from support.hf_tokenizers import (
    FAMILIES,
    convert_vocabulary,
    save_tokenizer,
    unsplit_bpe,
    with_pre_tokenizer,
)
from support.texts import ANY_TEXT, PROSE, VARIED
from surefoot import Llama
from surefoot.errors import UnsupportedModelError
from surefoot.text.pretokenizers import PRE_TOKENIZERS

DECOMPOSED = "Cafe\u0301 \u212b \u1112\u1161\u11ab o" + "\u0301\u0323\u0f73" * 40


def load(folder, architecture="llama"):
    path = convert_vocabulary(folder, folder.with_suffix(".gguf"), architecture)
    return Llama(path, vocab_only=True)


def published(repo, tmp_path, *files):
    folder = tmp_path / "published"
    folder.mkdir()
    names = ["config.json", "tokenizer_config.json", *files]
    snapshot = Path(snapshot_download(repo, allow_patterns=[*names, "tokenizer.json"]))
    for name in names:
        (folder / name).write_bytes((snapshot / name).read_bytes())
    theirs = tokenizers.Tokenizer.from_file(str(snapshot / "tokenizer.json"))
    theirs.no_padding()
    theirs.no_truncation()
    return folder, theirs


@pytest.mark.parametrize("family", FAMILIES)
def test_against_transformers(tmp_path, family):
    theirs = save_tokenizer(family, tmp_path / "folder")
    ours = load(tmp_path / "folder", FAMILIES[family][1])
    added = [text.replace("▁", " ") for text in theirs.get_added_vocab()]

    def check(text):
        text = text.replace("▁", "")
        assert ours.tokenize(text, special=True) == theirs.encode(text)

    for text in [*VARIED, PROSE, DECOMPOSED, *(f"a \n{token} \n\u2003b{token}" for token in added)]:
        check(text)
    parts = strategies.lists(ANY_TEXT | strategies.sampled_from(added), max_size=4)
    settings(max_examples=40)(given(parts.map("".join))(check))()
    assert ours.detokenize(ours.tokenize(PROSE, add_bos=False)).strip() == PROSE.strip().encode()
    assert ours.token_eos() == theirs.eos_token_id


@pytest.mark.parametrize(
    ("family", "kind", "pre"),
    [
        ("qwen3", "gpt2", "qwen2"),
        ("qwen35", "gpt2", "qwen35"),
        ("gpt-oss", "gpt2", "gpt-4o"),
        ("mistral3", "gpt2", "tekken"),
        ("phi4", "gpt2", "dbrx"),
        ("deepseek", "gpt2", "deepseek-llm"),
        ("gemma", "llama", "default"),
        ("gemma4", "gemma4", None),
    ],
)
def test_the_names_are_llama_cpps(tmp_path, family, kind, pre):
    save_tokenizer(family, tmp_path / "folder")
    metadata = load(tmp_path / "folder").metadata
    assert (metadata["tokenizer.ggml.model"], metadata.get("tokenizer.ggml.pre")) == (kind, pre)


@pytest.mark.parametrize("files", [["tokenizer.json"], ["vocab.json", "merges.txt"]], ids=str)
def test_gpt2(tmp_path, files):
    folder, theirs = published("openai-community/gpt2", tmp_path, *files)
    ours = load(folder, "gpt2")
    for text in [*VARIED, PROSE, "a<|endoftext|> b"]:
        assert ours.tokenize(text, special=True) == theirs.encode(text).ids
    assert (ours.token_bos(), ours.token_eos(), ours.detokenize([50256])) == (50256, 50256, b"")


def test_plain_files_of_an_unknown_class_are_refused(tmp_path):
    folder, _ = published("openai-community/gpt2", tmp_path, "vocab.json", "merges.txt")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')
    with pytest.raises(UnsupportedModelError, match="CLIPTokenizer"):
        load(folder)


@pytest.mark.parametrize("scheme", ["first", "always"])
def test_the_space_after_a_special_token(tmp_path, scheme):
    save_tokenizer("phi3-keeping-spaces", folder := tmp_path / "folder")
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs.normalizer = None
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    theirs.save(str(folder / "tokenizer.json"))
    ours = load(folder)
    for text in ["The sky", "The<|user|>sky", "<s>The<|user|>\nsky<|end|>"]:
        assert ours.tokenize(text, special=True) == theirs.encode(text).ids


def test_a_processors_chat_template(tmp_path):
    save_tokenizer("mistral3", folder := tmp_path / "folder")
    (folder / "chat_template.json").write_text('{"chat_template": "{{ messages }}"}')
    assert load(folder).metadata["tokenizer.chat_template"] == "{{ messages }}"


def test_lowercasing_before_a_bpe_tokenizer_is_refused(tmp_path):
    save_tokenizer("granite", folder := tmp_path / "folder")
    (folder / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    with pytest.raises(UnsupportedModelError, match="do_lower_case"):
        load(folder)


def assert_frames_alike(ours, theirs):
    for text in ["", PROSE, "a <mask> b</s>c [MASK]d"]:
        assert ours.tokenize(text, special=True) == theirs.encode(text).ids
    first, second = (ours.tokenize(text, add_bos=False) for text in ("Why?", "Because."))
    pair = [ours.token_bos(), *first, *ours.core_model.tokenizer.pair_separator, *second]
    assert [*pair, ours.token_eos()] == theirs.encode("Why?", "Because.").ids
    assert ours.detokenize(ours.tokenize("two  words")) == b"two words"


def test_a_rerankers_wordpiece(tmp_path):
    folder, theirs = published("cross-encoder/ms-marco-MiniLM-L6-v2", tmp_path, "tokenizer.json")
    assert_frames_alike(load(folder, "bert"), theirs)


def test_unigram(tmp_path):
    repo = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    folder, theirs = published(repo, tmp_path, "tokenizer.json", "sentencepiece.bpe.model")
    ours = load(folder, "bert")
    assert_frames_alike(ours, theirs)
    original = sentencepiece.SentencePieceProcessor(str(folder / "sentencepiece.bpe.model"))

    def check(text):
        # The checkpoint has one more special token in front, and <unk> in another place.
        expected = [token + 1 if token else 3 for token in original.encode(text)]
        assert ours.tokenize(text, add_bos=False) == expected

    for text in [*VARIED, "\ufdfa" * 9, b"a\xffb \xe2\x96 \x80"]:
        check(text)
    settings(max_examples=300)(given(ANY_TEXT)(check))()


@pytest.mark.parametrize("lists_special", [False, True])
def test_tekken_json(tmp_path, lists_special):
    theirs, vocab = with_pre_tokenizer("tekken"), unsplit_bpe()[0]
    visible = [byte for byte in range(256) if chr(byte) in vocab]
    invisible = [byte for byte in range(256) if byte not in visible]
    byte_of = {256 + index: byte for index, byte in enumerate(invisible)}
    pieces = [text.translate(byte_of).encode("latin-1") for text in sorted(vocab, key=vocab.get)]
    size = 30 + len(pieces)
    tekken = {
        "config": {
            "pattern": PRE_TOKENIZERS["tekken"].patterns[0],
            "default_vocab_size": size,
            "default_num_special_tokens": 30,
        },
        "vocab": [{"token_bytes": base64.b64encode(each).decode()} for each in [*pieces, b"spare"]],
    }
    if lists_special:
        names = ["<unk>", "<s>", "</s>", "[THINK]"]
        tekken["special_tokens"] = [{"rank": i, "token_str": each} for i, each in enumerate(names)]
    (folder := tmp_path / "folder").mkdir()
    (folder / "tekken.json").write_text(json.dumps(tekken))
    (folder / "config.json").write_text(json.dumps({"vocab_size": size}))
    ours = load(folder)
    assert ours.tokenize(PROSE) == [1, *(30 + token for token in theirs.encode(PROSE).ids)]
    fourth = b"[THINK]" if lists_special else b"[INST]"
    assert ours.detokenize([2, 3, 29], special=True) == b"</s>" + fourth + b"<SPECIAL_29>"
