"""The GPU runs encoders as the CPU does."""

from dataclasses import replace

import numpy as np
import pytest
from gpu_reference import F16_ERROR, assert_close, exact_twin, on_cpu, on_gpu, relative_error

from support.decoding import open_context, random_tokens
from support.tiny_bert import SMALL_BERT, TinyBert, hidden_states
from support.tiny_gguf import SMALL, Shape, TinyModel, every_format
from surefoot import Llama
from surefoot.errors import DeviceError, DeviceWarning, NumericError
from surefoot.native.context import Attention, ContextSettings, Device, Output
from surefoot.scheduler import batching

# A call for each kind of kernel: tiles beside single rows, a few tokens, and one.
CALLS = [(70, 3, 12), (4, 2), (1,)]


def in_calls(context, calls=CALLS):
    inputs = [[random_tokens(length, seed=length) for length in call] for call in calls]
    return np.concatenate([hidden_states(context, *call) for call in inputs])


def test_an_odd_shape(card, write):
    path = write(TinyBert("F32", Shape(width=42, hidden=50, heads=3)))
    assert_close(in_calls(on_gpu(path)), in_calls(on_cpu(path)))


def test_all_formats(card, write):
    path = write(model := TinyBert(every_format(), Shape(hidden=512, heads=2)))
    calls = [(20, 3), (4, 2), (1,)]
    exact = in_calls(exact_twin(model, path), calls)
    cpu, gpu = in_calls(on_cpu(path), calls), in_calls(on_gpu(path), calls)
    assert relative_error(gpu, exact) <= 1.15 * relative_error(cpu, exact) + F16_ERROR


def test_a_sequence_longer_than_a_usual_pass_on_two_devices(gpu, write):
    shape = replace(SMALL_BERT, heads=1, context_length=600)
    path = write(TinyBert("F16", shape).join_qkv())
    context = on_cpu(path)
    # A move keeps the context's length, whatever it asks for.
    context.move(ContextSettings(context_length=8, device=Device.REQUIRE_GPU, gpu_layers=1))
    assert [device.device for device in context.placement()] == ["cpu", "cuda:0"]
    calls = [(5, 590, 5)]
    assert_close(in_calls(context, calls), in_calls(on_cpu(path), calls))


def test_only_the_first_rows_are_wanted(gpu, write):
    def firsts(context):
        rows = [
            (sequence, token, position, Output.NONE if position else Output.HIDDEN)
            for sequence in [context.create_sequence() for _ in range(3)]
            for position, token in enumerate(random_tokens(30, seed=sequence))
        ]
        return context.decode(rows).hidden

    path = write(TinyBert())
    assert_close(firsts(on_gpu(path)), firsts(on_cpu(path)))


@pytest.mark.parametrize(
    ("model", "attention"),
    [(TinyBert(), Attention.CAUSAL), (TinyModel("F32", SMALL), Attention.BOTH_WAYS)],
    ids=["causal bert", "llama both ways"],
)
def test_the_other_attention(gpu, write, model, attention):
    path = write(model)
    cpu = open_context(path, device=Device.CPU, attention=attention)
    assert_close(in_calls(on_gpu(path, attention=attention)), in_calls(cpu))


def test_a_nan_is_never_laundered(gpu, write):
    model = TinyBert("Q8_0")
    model.tensors["blk.1.ffn_up.weight"].corrupt(np.nan, row=5)
    context = on_gpu(write(model))
    for count in (1, 9):
        with pytest.raises(NumericError, match="non-finite"):
            hidden_states(context, random_tokens(count))


def test_the_self_check_covers_an_encoder_only_for_an_encoder(machine, write, small_model):
    machine.reset()
    on_gpu(small_model).close()
    assert not machine.kernel_launches().get("normalize_rows")
    on_gpu(write(TinyBert())).close()
    assert machine.kernel_launches()["normalize_rows"]


def test_a_pass_too_long_for_a_grid_is_named(gpu, write):
    with pytest.raises(DeviceError, match="both ways over at most 65535 tokens"):
        on_gpu(write(TinyModel("F32", SMALL)), attention=Attention.BOTH_WAYS, context_length=70000)


@pytest.mark.parametrize("fault", ["launch:5:719", "sync:2:999"])
def test_embedding_goes_on_from_the_cpu(machine, write, monkeypatch, fault):
    monkeypatch.setattr(batching, "MOST_ROWS", batching.FEWEST_ROWS)  # Several calls.
    path, texts = write(TinyBert()), ["a b c " * count for count in (9, 1, 8, 2)]
    with Llama(path, embedding=True) as llm:
        machine.set_faults(f"--fail {fault}")
        with pytest.warns(DeviceWarning, match="carries on from the CPU"):
            got = llm.embed(texts)
    assert_close(np.array(got), np.array(Llama(path, embedding=True, device="cpu").embed(texts)))
