import ctypes
import gc
import importlib
import sys

import numpy as np
import pytest

import surefoot
from support.shared_data import published_vocabulary
from support.tiny_gguf import TURN_END, TURN_START
from surefoot import Llama
from surefoot import llama_cpp as c
from surefoot.errors import InvalidArgumentError, StateError, UnsupportedFeatureError


def batch_of(tokens, start, wanted):
    batch = c.llama_batch_init(16, 0, 1)
    batch.n_tokens = len(tokens)
    for index, token in enumerate(tokens):
        batch.token[index], batch.pos[index] = token, start + index
        batch.n_seq_id[index], batch.logits[index] = 1, index in wanted
    return batch


def test_pieces(llm):
    vocab, buffer = c.llama_model_get_vocab(llm.model), ctypes.create_string_buffer(16)
    assert vocab == c.llama_model_get_vocab(llm.model)
    assert c.llama_token_to_piece(vocab, TURN_END, buffer, 4, 0, True) == -10
    assert c.llama_token_to_piece(vocab, TURN_END, buffer, 16, 0, False) == 0
    assert c.llama_token_to_piece(vocab, ord(" "), buffer, 16, 1, False) == 0
    assert buffer.value == b""
    assert c.llama_token_to_piece(vocab, c.llama_token(TURN_END), buffer, 16, 0, True) == 10
    assert buffer.value == b"<|im_end|>"
    assert c.llama_token_get_attr(vocab, TURN_START) == c.LLAMA_TOKEN_ATTR_CONTROL
    assert [c.llama_vocab_is_eog(vocab, each) for each in (TURN_START, TURN_END)] == [False, True]


def test_misuse_raises(llm):
    vocab = c.llama_model_get_vocab(llm.model)
    for token, buffer in [(TURN_END, (ctypes.c_char * 2)()), (0, None), (0, b"x"), (-1, None)]:
        with pytest.raises(InvalidArgumentError):
            c.llama_token_to_piece(vocab, token, buffer, 16, 0, True)
    with pytest.raises(InvalidArgumentError, match=r"llm\.model"):
        c.llama_model_get_vocab(llm.ctx)
    with pytest.raises(InvalidArgumentError, match="llama_model_get_vocab"):
        c.llama_vocab_eos(llm.model)


def test_a_vocabulary_does_not_outlive_its_model(tiny_path):
    vocab = c.llama_model_get_vocab(Llama(tiny_path, vocab_only=True).model)
    gc.collect()
    with pytest.raises(StateError, match="closed"):
        c.llama_vocab_n_tokens(vocab)
    assert c._lib.llama_tokenize(vocab, b"a", 1, None, 0, False, False) == 0


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_llguidance_builds_a_tokenizer(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", surefoot)
    llm = Llama(published_vocabulary(name), vocab_only=True)
    build = importlib.import_module("llguidance.llamacpp").lltokenizer_from_vocab
    tokenizer = build(c.llama_model_get_vocab(llm.model))
    text = "Hello\0 🦙🦙🦙🦙, wörld"
    tokens = tokenizer.tokenize_str(text)
    assert llm.detokenize(tokens).decode() == tokenizer.decode_str(tokens) == text
    assert tokenizer.is_special_token(llm.token_eos())


@pytest.mark.parametrize("logits_all", [False, True])
def test_decoding_gives_the_logits_of_eval(tiny_path, logits_all):
    reference = Llama(tiny_path, device="cpu", logits_all=True)
    reference.eval([1, 2, 3, 7, 8, 9, 10])
    llm = Llama(tiny_path, device="cpu", logits_all=logits_all)
    assert c.llama_decode(llm.ctx, batch_of([1, 2, 3, 4, 5], 0, ())) == 0
    memory = c.llama_get_memory(llm.ctx)
    assert not c.llama_memory_seq_rm(memory, 0, 1, 2)
    assert c.llama_memory_seq_rm(memory, -1, 3, -1)
    c.llama_decode(llm.ctx, batch_of([7, 8, 9, 10], 3, (0, 2)))
    logits = np.ctypeslib.as_array(c.llama_get_logits(llm.ctx), (2, llm.n_vocab()))
    np.testing.assert_array_equal(logits, reference.scores[[3, 5]])
    assert llm.eval_tokens == reference.eval_tokens
    c.llama_memory_clear(memory, True)
    assert llm.n_tokens == 0


def test_batches_that_cannot_be_honoured_raise(llm):
    with pytest.raises(StateError, match="llama_decode"):
        c.llama_get_logits(llm.ctx)
    with pytest.raises(InvalidArgumentError, match="count up from 0"):
        c.llama_decode(llm.ctx, batch_of([1], 5, ()))
    (batch := batch_of([1], 0, ())).seq_id[0][0] = 1
    with pytest.raises(UnsupportedFeatureError, match="only sequence 0"):
        c.llama_decode(llm.ctx, batch)
    assert llm.n_tokens == 0


def test_no_gpu_offload_without_a_driver():
    assert c.llama_supports_gpu_offload() is False
