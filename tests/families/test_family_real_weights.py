"""Published weights, against transformers."""

import pytest

from support.numpy_llama import mean_kl
from support.texts import PROSE
from surefoot import Llama
from surefoot.errors import DownloadError
from surefoot.store import convert_model

pytestmark = pytest.mark.full

REPO = "openai-community/gpt2"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


@pytest.fixture
def converted(tmp_path):
    path = tmp_path / "model.gguf"

    def convert(repository, weight_format):
        try:
            return convert_model(repository, path, weight_format=weight_format, progress=False)
        except DownloadError as error:
            pytest.skip(f"The real model is not available: {error}")

    yield convert
    path.unlink(missing_ok=True)


def test_gpt2(converted):
    import torch
    import transformers

    path = converted(REPO, "f32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPO)
    reference = transformers.GPT2LMHeadModel.from_pretrained(REPO)
    tokens = tokenizer(PROSE).input_ids[:200]
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    with torch.no_grad():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
        reply = reference.generate(**prompt, do_sample=False, max_new_tokens=16)[0]

    with Llama(path, device="cpu", logits_all=True) as llm:
        assert llm.n_ctx() == 1024
        assert llm.tokenize(PROSE.encode())[:200] == tokens
        llm.eval(tokens)
        assert mean_kl(expected, llm.scores[: len(tokens)]) < 1e-5
        completion = llm("The capital of France is", max_tokens=16, temperature=0, echo=True)
    assert completion["choices"][0]["text"] == tokenizer.decode(reply)


def test_granite_with_experts(converted):
    import torch
    import transformers

    path = converted(GRANITE, "f16")
    tokenizer = transformers.AutoTokenizer.from_pretrained(GRANITE)
    reference = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    tokens = tokenizer(PROSE).input_ids[:100]
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    with torch.no_grad():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
        reply = reference.generate(**prompt, do_sample=False, max_new_tokens=16)[0]
    del reference

    with Llama(path, device="cpu", logits_all=True, n_ctx=256) as llm:
        assert llm.tokenize(PROSE.encode())[:100] == tokens
        llm.eval(tokens)
        assert mean_kl(expected, llm.scores[: len(tokens)]) < 1e-4
        chat = llm.create_chat_completion(messages, max_tokens=16, temperature=0)
    said = tokenizer.decode(reply[prompt.input_ids.shape[1] :], skip_special_tokens=True)
    assert "Paris" in said
    assert chat["choices"][0]["message"]["content"] == said
