"""States cross between devices, and a GPU's fault loses none."""

import numpy as np
import pytest
from gpu_reference import layers_by_device

from support.decoding import random_tokens
from support.replies import VISIBLE, text_of
from surefoot import Llama
from surefoot.errors import DeviceError, DeviceWarning
from surefoot.llama_cache import LlamaRAMCache

TOKENS = random_tokens(70)
REQUEST = {"prompt": TOKENS, "max_tokens": 4, "temperature": 0, "logit_bias": VISIBLE}


@pytest.fixture
def cpu(small_model):
    with Llama(small_model, device="cpu") as llm:
        llm.eval(TOKENS)
        yield llm


def assert_go_on_alike(llm, cpu):
    for each in (llm, cpu):
        each.eval([1])
    assert llm.eval_tokens == cpu.eval_tokens
    np.testing.assert_allclose(llm.scores[-1], cpu.scores[-1], atol=0.02)


def test_there_and_back(gpu, small_model, cpu):
    with Llama(small_model, device="cuda") as llm:
        llm.load_state(cpu.save_state())
        assert_go_on_alike(llm, cpu)
        cpu.load_state(llm.save_state())
        assert_go_on_alike(llm, cpu)


@pytest.mark.parametrize("during", ["load", "save"])
def test_a_fault_moves_the_state_to_the_cpu(machine, small_model, cpu, during):
    with Llama(small_model) as llm:
        state = cpu.save_state()
        llm.load_state(state)
        machine.set_faults("--fail copy:2:719")
        with pytest.warns(DeviceWarning, match="719"):
            llm.load_state(state if during == "load" else llm.save_state())
        assert layers_by_device(llm) == {"cpu": range(6)}
        assert_go_on_alike(llm, cpu)


def test_or_raises(machine, small_model, cpu):
    with Llama(small_model, on_device_error="raise") as llm:
        llm.load_state(cpu.save_state())
        machine.set_faults("--fail copy:2:999")
        with pytest.raises(DeviceError, match="999"):
            llm.save_state()
        assert_go_on_alike(llm, cpu)


def test_a_fault_while_a_cached_state_is_loaded(machine, small_model, cpu):
    cpu.set_cache(cache := LlamaRAMCache())
    expected = text_of(cpu(**REQUEST))
    with Llama(small_model) as llm:
        llm.set_cache(cache)
        machine.set_faults("--fail copy:2:719")
        with pytest.warns(DeviceWarning, match="719"):
            assert text_of(llm(**REQUEST)) == expected


def test_guesses_are_checked_on_a_gpu(gpu, small_model, cpu):
    expected = text_of(cpu(**REQUEST))
    tokens = cpu.eval_tokens
    with Llama(small_model, device="cuda", draft_model=lambda ids: tokens[len(ids) :]) as llm:
        assert text_of(llm(**REQUEST)) == expected
