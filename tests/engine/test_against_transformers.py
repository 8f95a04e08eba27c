"""Converted checkpoints compute what transformers computes."""

import numpy as np
import pytest
import torch
import transformers

from support.decoding import logits_of, open_context, random_tokens
from support.hf_models import make_llama_folder
from support.numpy_llama import mean_kl
from surefoot import Llama
from surefoot.store import convert_model

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = {
    "grouped queries": {},
    "one key head": {"num_key_value_heads": 1},
    "a key head for each query": {"num_key_value_heads": 4},
    "tied output": {"tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "explicit head size": {"head_dim": 24},
    "another rope base": {"rope_parameters": {"rope_type": "default", "rope_theta": 500000.0}},
    "linear rope": {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}},
    "llama 3 rope": {"rope_parameters": LLAMA3_ROPE},
    "padded vocabulary": {"vocab_size": 530},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits(tmp_path, variant):
    folder = make_llama_folder(tmp_path / "tiny", **VARIANTS[variant])
    path = convert_model(folder, tmp_path / "tiny.gguf", weight_format="f32", progress=False)
    tokens = random_tokens(200)
    with torch.no_grad():
        reference = transformers.LlamaForCausalLM.from_pretrained(folder)
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
    logits = logits_of(open_context(path), tokens)
    # The F16 cache keeps 11 bits, which moves logits by a few thousandths of their spread.
    np.testing.assert_allclose(logits, expected, rtol=0, atol=0.01 * expected.std())
    assert mean_kl(expected, logits) < 1e-5


@pytest.mark.parametrize("tokenizer", ["bpe", "spm"])
def test_a_greedy_chat_from_a_folder(tmp_path, monkeypatch, tokenizer):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))
    folder = make_llama_folder(tmp_path / "tiny", tokenizer=tokenizer)
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = their_tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    prompt = their_tokenizer(text, return_tensors="pt")
    reference = transformers.LlamaForCausalLM.from_pretrained(folder)
    expected = reference.generate(**prompt, do_sample=False, max_new_tokens=12)[0].tolist()

    with Llama(convert_model(folder, weight_format="f32", progress=False), device="cpu") as llm:
        reply = llm.create_chat_completion(messages, temperature=0, max_tokens=12)
        assert llm.eval_tokens == expected[:-1]
    assert reply["usage"]["total_tokens"] == len(expected)
