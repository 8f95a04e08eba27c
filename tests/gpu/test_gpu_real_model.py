"""SmolLM2-135M-Instruct on the stand-in. scripts/gpu-check leaves it out, as it downloads."""

import pytest

from surefoot import Llama
from surefoot.store import convert_model


@pytest.fixture
def path(smollm_repo, smollm_f16):
    return convert_model(smollm_repo, progress=False)


def test_it_answers(machine, path):
    machine.reset("--fast")
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    with Llama(path, device="cuda", on_device_error="raise") as llm:
        reply = llm.create_chat_completion(messages, temperature=0, max_tokens=10)
    assert "Paris" in reply["choices"][0]["message"]["content"]


@pytest.mark.full
@pytest.mark.parametrize("capability", ["8.6", "6.1"])
def test_logits_are_no_further_from_f16_than_the_cpus(
    machine, needs_card, path, smollm_f16, capability
):
    from support.numpy_llama import mean_kl
    from support.texts import PROSE

    def logits(model, device):
        with Llama(model, device=device, on_device_error="raise", logits_all=True) as llm:
            tokens = llm.tokenize(PROSE)[:128]
            llm.eval(tokens[:120])
            llm.eval(tokens[120:])
            return llm.scores

    needs_card(capability, "--fast")
    exact = logits(smollm_f16, "cpu")
    on_gpu, on_cpu = mean_kl(exact, logits(path, "cuda")), mean_kl(exact, logits(path, "cpu"))
    print(f"Mean KL of Q8_0 from F16: {on_gpu:.5f} on the GPU, {on_cpu:.5f} on the CPU")
    assert on_gpu <= 1.15 * on_cpu
