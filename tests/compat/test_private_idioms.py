"""What public programs do with llama-cpp-python's private attributes, and with its adapters."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import surefoot
from support.decoding import assert_same_bits
from support.replies import VISIBLE, text_of
from support.scoring import TOKENS, scores_of
from support.shared_data import published_vocabulary
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, StateError, UnsupportedFeatureError
from surefoot.llama_chat_format import Jinja2ChatFormatter

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8, "temperature": 0}
CHAT |= {"logit_bias": VISIBLE}


@pytest.fixture
def llm(tiny_path):
    with Llama(tiny_path, device="cpu") as llm:
        yield llm


@pytest.mark.full
@pytest.mark.parametrize("name", ["llama-spm", "llama-bpe", "qwen2", "bert-bge", "gemma-4"])
def test_a_token_has_the_text_in_its_file(name):
    import gguf

    path = published_vocabulary(name)
    stored = gguf.GGUFReader(path).fields["tokenizer.ggml.tokens"].contents()
    model = Llama(path, vocab_only=True)._model
    assert {
        text for token, text in enumerate(stored) if model.token_get_text(token) != text
    } == set()


def test_a_formatter_from_the_models_own_tokens(llm):
    formatter = Jinja2ChatFormatter(
        llm.metadata["tokenizer.chat_template"],
        eos_token=llm._model.token_get_text(llm.token_eos()),
        bos_token=llm._model.token_get_text(llm.token_bos()),
    )
    expected = text_of(llm.create_chat_completion(**CHAT))
    assert formatter.eos_token.encode() == llm.detokenize([llm.token_eos()], special=True)
    assert text_of(formatter.to_chat_handler()(llama=llm, **CHAT)) == expected


def test_facts(llm):
    model, tensors = llm._model, TinyModel("F32", SMALL).tensors.values()
    assert model.n_params() == sum(each.values().size for each in tensors) == model.size() / 4
    assert (model.n_ctx_train(), model.n_embd()) == (SMALL.context_length, SMALL.width)
    assert llm._n_ctx == llm._ctx.n_ctx() == llm.n_ctx()
    assert surefoot.llama_vocab_n_tokens(model.vocab) == llm._n_vocab == llm.n_vocab()
    with pytest.raises(AttributeError, match=r"migrating\.md"):
        _ = model.get_tensor


def test_a_wrapped_handler_passes_variables_to_the_template(tiny_path):
    template = "{{ messages[0].content }}{% if more %} and much more{% endif %}"
    llm = Llama(tiny_path, device="cpu", kv_overrides={"tokenizer.chat_template": template})
    expected = llm.create_chat_completion(**CHAT, chat_template_kwargs={"more": True})["usage"]
    assert llm.create_chat_completion(**CHAT)["usage"] != expected
    inner = llm._chat_handlers[llm.chat_format]

    def wrapped(**keywords):
        return inner(**keywords, more=True)

    llm._chat_handlers[llm.chat_format] = wrapped
    assert llm.create_chat_completion(**CHAT)["usage"] == expected
    llm.chat_handler, llm.chat_format = wrapped, "chatml"
    assert llm.create_chat_completion(**CHAT)["usage"] == expected


def test_a_loop_that_rewinds_the_cache(llm, tiny_path):
    def last_logits():
        return np.ctypeslib.as_array(llm._ctx.get_logits(), (llm.n_vocab(),))

    expected = scores_of(tiny_path)
    llm.eval([*TOKENS[:20], 1, 2, 3])
    assert llm._ctx.kv_cache_seq_rm(-1, 20, -1)
    llm.n_tokens = 20
    llm.eval(TOKENS[20:])
    assert_same_bits(last_logits(), expected[-1])
    with pytest.raises(UnsupportedFeatureError, match="end of the sequence"):
        llm._ctx.kv_cache_seq_rm(0, 3, 5)
    llm._ctx.kv_cache_clear()
    with pytest.raises(StateError, match="eval"):
        last_logits()
    llm.eval(TOKENS[:5])
    assert_same_bits(last_logits(), expected[4])


def test_adapters_through_the_low_level_calls(llm, tiny_path, tmp_path):
    path = TinyAdapter(TinyModel("F32", SMALL)).write(tmp_path / "adapter.gguf")
    handle = surefoot.llama_adapter_lora_init(llm._model.model, bytes(path))
    handles = (surefoot.llama_adapter_lora_p_ctypes * 1)(handle)
    surefoot.llama_set_adapters_lora(llm._ctx.ctx, handles, 1, (ctypes.c_float * 1)(0.5))
    llm.eval(TOKENS)
    assert_same_bits(llm.scores[-1], scores_of(tiny_path, lora_path=path, lora_scale=0.5)[-1])
    surefoot.llama_set_adapters_lora(llm.ctx, None, 0, None)
    surefoot.llama_adapter_lora_free(handle)
    assert llm.lora_adapters == []
    with pytest.raises(InvalidArgumentError, match="llama_adapter_lora_init"):
        surefoot.llama_set_adapter_lora(llm.ctx, handle, 1)


def test_a_subclass_can_use_the_names_and_del_still_frees(tiny_path):
    class Own(Llama):
        def __init__(self):
            self._model = "mine"
            super().__init__(tiny_path, device="cpu")

    llm = Own()
    assert (llm._model, llm._ctx.n_ctx(), len(llm._chat_handlers)) == ("mine", llm.n_ctx(), 1)
    alive = weakref.ref(llm)
    gc.disable()
    try:
        del llm
        assert alive() is None
    finally:
        gc.enable()
