"""GPT-2's published weights, against transformers."""

import pytest

from support.numpy_llama import mean_kl
from support.texts import PROSE
from surefoot import Llama
from surefoot.errors import DownloadError
from surefoot.store import convert_model

pytestmark = pytest.mark.full

REPO = "openai-community/gpt2"


@pytest.fixture
def path(tmp_path):
    try:
        path = convert_model(REPO, tmp_path / "gpt2.gguf", weight_format="f32", progress=False)
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")
    yield path
    path.unlink()


def test_gpt2(path):
    import torch
    import transformers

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
