import pickle

import pytest

from support.tiny_gguf import TURN_END
from surefoot import Llama
from surefoot.llama_tokenizer import LlamaHFTokenizer, LlamaTokenizer

TEXT = "A llama 🦙 in 東京<|im_end|>"


def test_a_tokenizer_from_a_file(tiny_path):
    tokenizer = LlamaTokenizer.from_ggml_file(tiny_path)
    tokens = tokenizer.encode("é1<|im_end|>")
    assert tokens == [*"é1".encode(), TURN_END]
    assert tokenizer.decode(tokens) == "é1"
    assert tokenizer.detokenize(tokens, special=True) == "é1<|im_end|>".encode()


def test_a_model_pickles_with_its_tokenizer(tiny_path):
    llm = Llama(tiny_path, vocab_only=True, tokenizer=LlamaTokenizer.from_ggml_file(tiny_path))
    assert pickle.loads(pickle.dumps(llm)).tokenize(TEXT) == llm.tokenize(TEXT)


@pytest.mark.full
def test_the_transformers_tokenizer_agrees_with_the_file(smollm_repo, smollm_f16):
    own, theirs = (
        LlamaTokenizer.from_ggml_file(smollm_f16),
        LlamaHFTokenizer.from_pretrained(smollm_repo),
    )
    for special in (False, True):
        tokens = theirs.tokenize(TEXT.encode(), special=special)
        assert tokens == own.tokenize(TEXT.encode(), special=special)
        pieces = [theirs.detokenize([t], tokens[:i], special=True) for i, t in enumerate(tokens)]
        assert b"".join(pieces) == theirs.detokenize(tokens, special=True) == TEXT.encode()
    llm = Llama(smollm_f16, tokenizer=theirs)
    assert llm("One, two, three,", max_tokens=2, temperature=0)["choices"][0]["text"] == " four,"
