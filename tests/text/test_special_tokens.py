"""BOS, EOS, control and added tokens."""

import gguf
import pytest

from support.tiny_gguf import END_OF_TEXT, SMALL, TURN_END, TURN_START, TinyModel
from surefoot import Llama
from surefoot.errors import InvalidArgumentError


def load(tmp_path, model=None, **vocabulary):
    model = model or TinyModel("F32", SMALL)
    model.metadata |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    return Llama(model.write(tmp_path / "model.gguf"), device="cpu")


def prompt_of(llm, text):
    llm(text, max_tokens=1)
    return llm.eval_tokens


def test_named_tokens(llm):
    assert (llm.token_bos(), llm.token_eos(), llm.token_nl()) == (END_OF_TEXT, TURN_END, ord("\n"))


def test_control_tokens_are_plain_text_unless_asked_for(llm):
    text = b"1<|im_start|>2"
    assert llm.tokenize(text, special=True) == [ord("1"), TURN_START, ord("2")]
    assert llm.detokenize(llm.tokenize(text)) == text
    assert llm.detokenize(llm.tokenize(text, special=True)) == b"12"
    assert llm.detokenize(llm.tokenize(text, special=True), special=True) == text


def test_added_tokens_always_match_and_the_longest_wins(tmp_path):
    model = TinyModel("F32", SMALL)
    model.metadata["tokenizer.ggml.tokens"][-2:] = ["<a b>", "<a b>*"]
    model.metadata["tokenizer.ggml.token_type"][-2:] = [int(gguf.TokenType.USER_DEFINED)] * 2
    llm = load(tmp_path, model)
    tokens = llm.tokenize(b"<a b>*1<a b>")
    assert tokens == [SMALL.vocab_size - 1, ord("1"), SMALL.vocab_size - 2]
    assert llm.detokenize(tokens) == b"<a b>*1<a b>"


def test_special_text_at_a_literal_offset_stays_text(tmp_path):
    model = TinyModel("F32", SMALL)
    model.metadata["tokenizer.ggml.tokens"][-1] = "<|>"
    model.metadata["tokenizer.ggml.token_type"][-1] = int(gguf.TokenType.USER_DEFINED)
    # This pre-tokenizer takes a word that is a token as a whole.
    tokenizer = load(tmp_path, model, pre="llama-bpe").core_model.tokenizer
    tokens = tokenizer.tokenize("<|>1<|>1<|im_end|>", add_bos=False, special=True, literal={4})
    assert tokens == [SMALL.vocab_size - 1, *b"1<|>1", TURN_END]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [49]),
        ({"add_bos_token": True}, [END_OF_TEXT, 49]),
        ({"add_eos_token": True}, [49, TURN_END]),
        ({"pre": "llama-bpe"}, [END_OF_TEXT, 49]),
        ({"pre": "llama-bpe", "add_bos_token": False}, [49]),
        ({"add_bos_token": True, "bos_token_id": 2**32 - 1}, [49]),
    ],
    ids=str,
)
def test_the_file_says_what_is_added(tmp_path, flags, expected):
    llm = load(tmp_path, **flags)
    assert llm.tokenize(b"1") == expected
    assert llm.tokenize(b"1", add_bos=False) == [49]


def test_a_prompt_gets_one_bos_whether_or_not_it_spells_it(tmp_path):
    llm = load(tmp_path, add_bos_token=True)
    assert prompt_of(llm, "1") == prompt_of(llm, "<|endoftext|>1") == [END_OF_TEXT, 49]
    assert prompt_of(llm, [49]) == [49]


def test_an_empty_prompt_is_a_bos_where_there_is_one(llm, tmp_path):
    assert prompt_of(llm, "") == [END_OF_TEXT]
    with pytest.raises(InvalidArgumentError, match="no tokens"):
        load(tmp_path, bos_token_id=None)("")


@pytest.mark.parametrize(
    ("named", "token"),
    [({}, TURN_END), ({}, END_OF_TEXT), ({"eot_token_id": 7}, 7), ({"eos_token_ids": [6, 7]}, 7)],
)
def test_any_end_token_ends_a_reply(tmp_path, named, token):
    reply = load(tmp_path, **named)("1", logit_bias={token: 1000})
    assert (reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]) == ("", "stop")


LAST = SMALL.vocab_size - 1
VISIBLE_TYPES = [gguf.TokenType.NORMAL, gguf.TokenType.USER_DEFINED]


def load_with_last_token(tmp_path, text, kind, **vocabulary):
    model = TinyModel("F32", SMALL)
    model.metadata["tokenizer.ggml.tokens"][-2:] = [f"a{text}", text]
    model.metadata["tokenizer.ggml.token_type"][-1] = int(kind)
    del model.metadata["tokenizer.ggml.merges"][-2:]
    return load(tmp_path, model, **vocabulary)


@pytest.mark.parametrize("kind", VISIBLE_TYPES)
@pytest.mark.parametrize(("text", "named"), [("<|eot_id|>", {}), ("</s>", {"eos_token_id": LAST})])
def test_an_end_token_typed_as_text_is_a_control_token(tmp_path, kind, text, named):
    llm = load_with_last_token(tmp_path, text, kind, **named)
    assert llm.tokenize(text, special=True) == [LAST]
    assert LAST not in llm.tokenize(text)
    assert (llm.detokenize([LAST]), llm.detokenize([LAST], special=True)) == (b"", text.encode())
    assert llm.detokenize([LAST - 1]) == f"a{text}".encode()
    assert llm("1", logit_bias={LAST: 1000})["usage"]["completion_tokens"] == 0


@pytest.mark.parametrize("kind", VISIBLE_TYPES)
def test_a_closing_s_tag_is_text_where_the_eos_is_another_token(tmp_path, kind):
    llm = load_with_last_token(tmp_path, "</s>", kind)
    assert llm("1", logit_bias={LAST: 1000}, max_tokens=2)["choices"][0]["text"] == "</s></s>"
