"""Each family computes on a GPU what it does on the CPU, and in transformers.

scripts/gpu-check leaves this file out, as it needs torch.
"""

import numpy as np
import pytest
from gpu_reference import F16_ERROR, assert_close, in_batches, on_cpu, on_gpu, relative_error

from support.decoding import logits_of
from support.family_files import family_contents, family_gguf
from support.hf_families import DECODERS, FAMILIES
from support.sizes import some_quick
from support.tiny_bert import hidden_states

# The score cap, and queries that grow with their position. tiny_families.py has the other features.
USUAL = ["gemma2", "ministral3"]


@pytest.mark.parametrize("name", some_quick(DECODERS, USUAL))
def test_a_prompt_and_then_single_tokens(kind_of_card, write, name):
    family, path = FAMILIES[name], write(family_contents(name))
    tokens = family.tokens()
    got = in_batches(on_gpu(path, context_length=256), tokens, (len(tokens) - 9, 6, 1, 1, 1))
    assert_close(got, logits_of(on_cpu(path, context_length=256), tokens))
    assert_close(got, family.expected())


@pytest.mark.full
@pytest.mark.parametrize("name", DECODERS)
def test_token_by_token(machine, write, name):
    """Single tokens take the same kernels on every card."""
    machine.reset("--fast")
    family, path = FAMILIES[name], write(family_contents(name))
    got = logits_of(on_gpu(path, context_length=256), family.tokens(), chunk=1)
    assert_close(got, logits_of(on_cpu(path, context_length=256), family.tokens()))
    assert_close(got, family.expected())


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "qwen35moe",
        "gemma4",
        "gpt-oss-mxfp4",
        "deepseek-v3",
        "lfm3",
        "nemotron-h-latent",
        "qwen3next",
    ],
)
def test_quantized(kind_of_card, name):
    """Rounding may change some tokens' experts, on either side, so the median counts."""
    family, path = FAMILIES[name], family_gguf(name, "q8_0")
    tokens = family.tokens()
    cpu = logits_of(on_cpu(path, context_length=256), tokens)
    got = in_batches(on_gpu(path, context_length=256), tokens, (len(tokens) - 9, 6, 1, 1, 1))
    errors = [np.median([*map(relative_error, each, family.expected())]) for each in (got, cpu)]
    assert errors[0] <= 1.15 * errors[1] + F16_ERROR


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in DECODERS])
def test_an_encoder(kind_of_card, name):
    path, tokens = family_gguf(name), FAMILIES[name].tokens()
    context, cpu = on_gpu(path), on_cpu(path)
    for inputs in ([tokens, tokens[:3]], [tokens[:4]], [tokens[:1]]):
        assert_close(hidden_states(context, *inputs), hidden_states(cpu, *inputs))
