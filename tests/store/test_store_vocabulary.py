import json

import pytest
import sentencepiece
import transformers
from gguf import TokenType
from store_checks import Converted, raises_one_line

from support.hf_models import (
    CHAT_TEMPLATE,
    edit_json,
    make_llama_folder,
    train_sentencepiece,
)
from surefoot.errors import ModelFileError, ModelWarning, UnsupportedModelError
from surefoot.store import convert_model
from surefoot.text.pretokenizers import LLAMA3, QWEN2

BYTES_ONLY = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND_MARK = {"type": "Prepend", "prepend": "▁"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def bpe(tmp_path):
    return make_llama_folder(tmp_path / "bpe", vocab_size=514)


@pytest.fixture
def spm(tmp_path):
    return make_llama_folder(tmp_path / "spm", tokenizer="spm")


def read_json(path):
    return json.loads(path.read_bytes())


def then_bytes(step):
    return {"type": "Sequence", "pretokenizers": [step, BYTES_ONLY]}


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def test_byte_level(bpe):
    reference = transformers.AutoTokenizer.from_pretrained(bpe)
    model = read_json(bpe / "tokenizer.json")["model"]
    merges = [" ".join(pair) for pair in model["merges"]]
    vocabulary = Converted(bpe).vocabulary
    assert vocabulary == {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": [*reference.convert_ids_to_tokens(list(range(512))), "[PAD512]", "[PAD513]"],
        "token_type": [TokenType.CONTROL] * 3 + [TokenType.NORMAL] * 509 + [TokenType.UNUSED] * 2,
        "merges": merges,
        "bos_token_id": reference.bos_token_id,
        "eos_token_id": reference.eos_token_id,
        "add_bos_token": False,
        "add_eos_token": False,
        "add_space_prefix": False,
    }
    edit_json(bpe / "tokenizer.json", model=model | {"merges": merges})  # The older spelling.
    assert Converted(bpe).vocabulary == vocabulary


@pytest.mark.parametrize(
    ("pre_tokenizer", "ignore_merges", "name"),
    [
        (then_bytes(split(LLAMA3)), True, "llama-bpe"),
        (then_bytes(split(LLAMA3)), None, "llama-bpe"),
        (then_bytes(split(LLAMA3)), False, "dbrx"),
        (then_bytes(split(QWEN2)), False, "qwen2"),
        (
            {
                "type": "Sequence",
                "pretokenizers": [
                    {"type": "Digits", "individual_digits": True},
                    BYTES_ONLY | {"use_regex": True},
                ],
            },
            False,
            "smollm",
        ),
    ],
)
def test_pre_tokenizers_are_recognized(bpe, pre_tokenizer, ignore_merges, name):
    model = read_json(bpe / "tokenizer.json")["model"] | {"ignore_merges": ignore_merges}
    edit_json(bpe / "tokenizer.json", pre_tokenizer=pre_tokenizer, model=model)
    assert Converted(bpe).vocabulary["pre"] == name


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"pre_tokenizer": then_bytes(split("[a-z]+"))}, "[a-z]+"),
        ({"pre_tokenizer": then_bytes({"type": "Punctuation"})}, "Punctuation"),
        ({"pre_tokenizer": BYTES_ONLY | {"add_prefix_space": True}}, "add_prefix_space"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"post_processor": {"type": "Shuffle"}}, "Shuffle"),
        ({"model": {"type": "WordLevel"}}, "WordLevel"),
    ],
)
def test_unknown_tokenizers_are_refused(bpe, changes, phrase):
    edit_json(bpe / "tokenizer.json", **changes)
    with raises_one_line(UnsupportedModelError, "tokenizer.json", phrase):
        convert_model(bpe)


@pytest.mark.parametrize("adds_bos", [False, True])
@pytest.mark.parametrize("adds_eos", [False, True])
def test_framing_is_what_transformers_does(bpe, adds_bos, adds_eos):
    saved = transformers.AutoTokenizer.from_pretrained(bpe)
    saved.add_bos_token, saved.add_eos_token = adds_bos, adds_eos
    saved.save_pretrained(bpe)
    edit_json(bpe / "tokenizer_config.json", add_bos_token=not adds_bos)
    vocabulary = Converted(bpe).vocabulary
    frame = [vocabulary[f"{r}_token_id"] for r in ("bos", "eos") if vocabulary[f"add_{r}_token"]]
    assert frame == transformers.AutoTokenizer.from_pretrained(bpe)("").input_ids
    assert len(frame) == adds_bos + adds_eos


def test_special_ids(bpe):
    edit_json(bpe / "generation_config.json", eos_token_id=[0, 1, 2, 7, 9999], pad_token_id=-1)
    edit_json(bpe / "generation_config.json", suppress_tokens=[5, 9999])
    (bpe / "special_tokens_map.json").write_text('{"unk_token": {"content": "<|im_start|>"}}')
    vocabulary = Converted(bpe).vocabulary
    assert {key: value for key, value in vocabulary.items() if "_token_id" in key} == {
        "bos_token_id": 0,
        "unknown_token_id": 1,
        "eos_token_id": 2,
        "eot_token_id": 0,
        "eom_token_id": 1,
        "eos_token_ids": [2, 0, 1, 7],
    }
    assert vocabulary["suppress_tokens"] == [5]


def test_added_tokens(bpe):
    added = {"512": {"content": "<think>", "special": False}, "514": {"content": "<pad>"}}
    edit_json(bpe / "tokenizer_config.json", added_tokens_decoder=added)
    with pytest.warns(ModelWarning, match="'<pad>' has no embedding"):
        vocabulary = Converted(bpe).vocabulary
    assert vocabulary["tokens"][512:] == ["<think>", "[PAD513]"]
    assert vocabulary["token_type"][512] == TokenType.USER_DEFINED


def test_chat_templates(bpe):
    def templates():
        prefix = "tokenizer.chat_template"
        metadata = Converted(bpe).metadata
        return {k.removeprefix(prefix): v for k, v in metadata.items() if k.startswith(prefix)}

    edit_json(bpe / "tokenizer_config.json", chat_template="inline")
    (bpe / "additional_chat_templates").mkdir()
    (bpe / "additional_chat_templates" / "rag.jinja").write_bytes(b"\xef\xbb\xbfa\r\nb")
    assert templates() == {"": CHAT_TEMPLATE, "s": ["rag"], ".rag": "a\nb"}
    for path in list(bpe.rglob("*.jinja")):
        path.unlink()
    assert templates() == {"": "inline"}
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    edit_json(bpe / "tokenizer_config.json", chat_template=named)
    assert templates() == {"": "plain", "s": ["tool_use"], ".tool_use": "tools"}
    edit_json(bpe / "tokenizer_config.json", chat_template=...)
    assert templates() == {}


def test_sentencepiece(spm):
    reference = sentencepiece.SentencePieceProcessor(model_file=str(spm / "tokenizer.model"))
    pieces = list(range(510))
    kinds = [TokenType.UNKNOWN] + [TokenType.CONTROL] * 2 + [TokenType.BYTE] * 256
    assert Converted(spm).vocabulary == {
        "model": "llama",
        "pre": "default",
        "tokens": [*reference.id_to_piece(pieces), "<|im_start|>", "<|im_end|>"],
        "scores": [*reference.get_score(pieces), -1000, -1000],
        "token_type": kinds + [TokenType.NORMAL] * 251 + [TokenType.CONTROL] * 2,
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 511,
        "add_bos_token": True,
        "add_eos_token": False,
        "add_space_prefix": True,
    }


def test_sentencepiece_from_json_alone_merges_in_the_same_order(spm):
    def with_merge_order(vocabulary):
        rows = zip(vocabulary["scores"], vocabulary["tokens"], strict=True)
        order = [text for _, text in sorted(rows) if len(text) > 1 and "<" not in text]
        return vocabulary | {"scores": order}

    original = Converted(spm).vocabulary
    (spm / "tokenizer.model").unlink()
    assert with_merge_order(Converted(spm).vocabulary) == with_merge_order(original)


@pytest.mark.parametrize("adds_space", [False, True])
def test_sentencepiece_from_its_model_alone(spm, adds_space):
    (spm / "tokenizer.json").unlink()
    model = train_sentencepiece(add_dummy_prefix=adds_space, user_defined_symbols="▁▁▁")
    (spm / "tokenizer.model").write_bytes(model)
    (spm / "added_tokens.json").write_text('{"<|im_end|>": 511}')
    edit_json(spm / "tokenizer_config.json", add_eos_token=True)
    vocabulary = Converted(spm).vocabulary
    assert vocabulary["add_space_prefix"] == adds_space
    assert vocabulary["tokens"][510:] == ["[PAD510]", "<|im_end|>"]
    assert (vocabulary["tokens"][3], vocabulary["token_type"][3]) == ("   ", TokenType.USER_DEFINED)
    assert (vocabulary["add_bos_token"], vocabulary["add_eos_token"]) == (True, True)


@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({}, {"add_prefix_space": False, "tokenizer_class": "LlamaTokenizer"}),
        ({}, {"add_prefix_space": False}),
        ({"pre_tokenizer": None, "normalizer": MARK_SPACES}, {}),
        (
            {
                "pre_tokenizer": None,
                "normalizer": {"type": "Sequence", "normalizers": [PREPEND_MARK, MARK_SPACES]},
            },
            {},
        ),
        (
            {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"}},
            {},
        ),
    ],
)
def test_space_prefix_is_what_transformers_does(spm, changes, settings):
    edit_json(spm / "tokenizer.json", **changes)
    plain_class = {"tokenizer_class": "PreTrainedTokenizerFast"}
    edit_json(spm / "tokenizer_config.json", **(plain_class | settings))
    first = transformers.AutoTokenizer.from_pretrained(spm).tokenize("the")[0]
    assert Converted(spm).vocabulary["add_space_prefix"] == first.startswith("▁")


def test_missing_or_unigram_tokenizer(spm):
    (spm / "tokenizer.json").unlink()
    model = train_sentencepiece(model_type="unigram", hard_vocab_limit=False)
    (spm / "tokenizer.model").write_bytes(model)
    with raises_one_line(UnsupportedModelError, "Unigram"):
        convert_model(spm)
    (spm / "tokenizer.model").unlink()
    with raises_one_line(ModelFileError, "has no tokenizer"):
        convert_model(spm)
