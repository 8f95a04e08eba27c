"""Layers for multi-token prediction run on the GPU that has the output.

scripts/gpu-check leaves this file out, as it needs torch.
"""

import pytest
from gpu_reference import assert_close

from support.decoding import random_tokens, rows_for
from support.family_files import family_gguf
from support.predictions import (
    PREDICTING,
    assert_guesses_as_transformers,
    assistant_of,
    evaluate,
    open_predicting,
)
from support.sizes import some_quick
from surefoot import Llama
from surefoot.errors import DeviceWarning
from surefoot.native.context import Device, KeptLogits, Output


def on_gpu(name, path=None, **settings):
    return open_predicting(name, path, device=Device.REQUIRE_GPU, **settings)


@pytest.mark.parametrize("name", some_quick(PREDICTING, ["gemma4"]))
def test_guesses_are_those_of_transformers(kind_of_card, name):
    assert_guesses_as_transformers(on_gpu(name), name)


@pytest.mark.parametrize("name", some_quick(PREDICTING, ["qwen35"]))
def test_quantized_guesses_leave_the_logits_that_are_kept(gpu, name):
    path, tokens = family_gguf(name, "q8_0"), random_tokens(6)
    context, cpu = on_gpu(name, path), open_predicting(name, path, device=Device.CPU)
    evaluate(context, sequence := context.create_sequence(), tokens[:-1])
    outputs = context.decode(rows_for(sequence, tokens[-1:], 5, Output.CANDIDATES))
    before = context.fetch_logits(KeptLogits(outputs.candidates, 0))
    [guess] = context.predict(sequence, [5], 1)
    assert_close(context.fetch_logits(KeptLogits(outputs.candidates, 0))[None], before[None])
    evaluate(cpu, other := cpu.create_sequence(), tokens)
    assert guess.logit == pytest.approx(cpu.predict(other, [5], 1)[0].logit, rel=0.05)


@pytest.mark.parametrize("split", [{"gpu_layers": 2}, {"cpu_expert_layers": 1}], ids=str)
def test_a_model_that_is_partly_on_the_cpu_has_none(gpu, split):
    assert not on_gpu("qwen35moe", **split).has_predictor


def test_a_file_that_was_named_is_not_dropped_in_silence(gpu):
    with pytest.warns(DeviceWarning, match="draft_model is not used"):
        Llama(family_gguf("gemma4"), n_gpu_layers=4, draft_model=assistant_of("gemma4")).close()


@pytest.mark.full
def test_on_the_last_of_two_gpus(machine):
    machine.reset("--fast --gpus 2")
    context = on_gpu("qwen35", tensor_split=(1, 1))
    assert len(context.placement()) == 2
    assert_guesses_as_transformers(context, "qwen35")
