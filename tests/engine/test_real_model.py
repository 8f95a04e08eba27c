"""SmolLM2-135M-Instruct, end to end."""

import pytest
import torch
import transformers

from support.decoding import assert_same_bits, extend, logits_of, open_context, rows_for
from support.numpy_llama import mean_kl
from support.texts import PROSE
from surefoot import Llama
from surefoot.store import convert_model

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def reference(smollm_repo, smollm_f16):
    return transformers.LlamaForCausalLM.from_pretrained(smollm_repo, dtype=torch.float32)


@pytest.fixture(scope="module")
def tokens(smollm_f16):
    return Llama(smollm_f16, device="cpu", vocab_only=True).tokenize(PROSE)


def test_f16_logits_match_transformers(smollm_f16, reference, tokens):
    with torch.no_grad():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
    with Llama(smollm_f16, device="cpu", logits_all=True) as llm:
        llm.eval(tokens)
        divergence = mean_kl(expected, llm.scores)
    print(f"Mean KL from transformers over {len(tokens)} tokens: {divergence:.2e}")
    assert divergence < 1e-3


def test_a_greedy_answer_is_that_of_transformers(smollm_repo, smollm_f16, reference):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm_repo)
    prompt = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    prompt_length = prompt["input_ids"].shape[1]
    answer = reference.generate(**prompt, do_sample=False, max_new_tokens=24)[0, prompt_length:]
    with Llama(smollm_f16, device="cpu") as llm:
        reply = llm.create_chat_completion(QUESTION, temperature=0, max_tokens=24)
    [choice] = reply["choices"]
    assert choice["message"]["content"] == tokenizer.decode(answer, skip_special_tokens=True)
    assert choice["finish_reason"] == ("stop" if answer[-1] == tokenizer.eos_token_id else "length")
    assert reply["usage"]["prompt_tokens"] == prompt_length


def test_a_repository_name_is_enough_for_a_right_answer(smollm_repo, smollm_f16):
    with Llama.from_pretrained(smollm_repo, device="cpu") as llm:
        reply = llm.create_chat_completion(QUESTION, temperature=0, max_tokens=24)
    assert "Paris" in reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize("weight_format", ["f16", "q8_0"])
def test_logits_do_not_depend_on_batching(smollm_repo, tokens, weight_format):
    path = convert_model(smollm_repo, weight_format=weight_format, progress=False)
    expected = logits_of(open_context(path, threads=1), tokens[:90])
    context = open_context(path, threads=3)
    sequence, neighbour = context.create_sequence(), context.create_sequence()
    first = context.decode(rows_for(neighbour, tokens[-5:]) + rows_for(sequence, tokens[:64]))
    assert_same_bits(first.logits[5:], expected[:64])
    assert_same_bits(extend(context, sequence, tokens[64:85], chunk=7), expected[64:85])
    assert_same_bits(extend(context, sequence, tokens[85:90], chunk=1), expected[85:])


@pytest.mark.full
@pytest.mark.parametrize("weight_format", ["f16", "q8_0"])
def test_logits_do_not_depend_on_batching_past_2000_positions(smollm_repo, tokens, weight_format):
    path = convert_model(smollm_repo, weight_format=weight_format, progress=False)
    tokens = (tokens * 5)[:2100]
    expected = logits_of(open_context(path, threads=2), tokens)
    context = open_context(path, threads=3)
    sequence = context.create_sequence()
    for start, end, chunk in [(0, 1930, 64), (1930, 2070, 7), (2070, 2100, 1)]:
        assert_same_bits(extend(context, sequence, tokens[start:end], chunk), expected[start:end])
