"""Recurrent layers, and the states that sequences carry."""

import numpy as np
import pytest
from gpu_reference import BATCHES, assert_close, in_batches, layers_by_device, on_cpu, on_gpu
from tiny_families import TinyLfm, TinyNemotron, TinyQwen35

from support.decoding import assert_same_bits, extend, logits_of, random_tokens, rows_for
from support.replies import VISIBLE, text_of
from support.sizes import full
from surefoot import Llama
from surefoot.errors import DeviceWarning, ModelFileError

TOKENS = random_tokens(sum(BATCHES))


@pytest.mark.parametrize(
    "sizes",
    [
        {"key_size": 128, "value_size": 128},
        {"key_size": 21, "value_size": 43, "taps": 2},
        pytest.param({"key_size": 5, "value_size": 7, "taps": 1}, marks=pytest.mark.full),
        pytest.param({"taps": 11}, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_heads_of_any_size(gpu, write, sizes):
    path = write(TinyQwen35("r", **sizes))
    assert_close(in_batches(on_gpu(path), TOKENS), logits_of(on_cpu(path), TOKENS))


@pytest.mark.parametrize(
    "model",
    [
        lambda: TinyNemotron("m", key_size=128, value_size=80),
        full(lambda: TinyNemotron("m", key_size=21, value_size=136, groups=1)),
        lambda: TinyLfm("c", taps=3, width=40),
        full(lambda: TinyLfm("c", taps=2)),
    ],
    ids=["mamba", "one wide group", "convolution", "two taps"],
)
def test_other_rules_of_any_size(gpu, write, model):
    path = write(model())
    assert_close(in_batches(on_gpu(path), TOKENS), logits_of(on_cpu(path), TOKENS))


@pytest.mark.parametrize("model", [lambda: TinyQwen35("rra"), full(TinyNemotron), full(TinyLfm)])
def test_sequences_woven_into_one_pass(kind_of_card, write, model):
    def run(context):
        old, new = context.create_sequence(), context.create_sequence()
        extend(context, old, TOKENS[:5])
        fork = context.fork_sequence(old)
        waiting = [
            rows_for(old, random_tokens(20, 1), 5),
            rows_for(new, random_tokens(2, 2)),
            rows_for(fork, random_tokens(1, 3), 5),
        ]
        turns = np.random.default_rng(0).permutation([0] * 20 + [1, 1, 2])
        first = context.decode([waiting[turn].pop(0) for turn in turns])
        ends = {old: 25, new: 2, fork: 6}
        second = context.decode([row for s, end in ends.items() for row in rows_for(s, [9], end)])
        return np.concatenate([first.logits, second.logits])

    path = write(model())
    assert_close(run(on_gpu(path)), run(on_cpu(path)))


def test_a_checkpoint_is_left_as_it_was(gpu, write):
    context = on_gpu(write(TinyQwen35()))
    extend(context, sequence := context.create_sequence(), TOKENS[:12])
    context.checkpoint_sequence(sequence)
    first = extend(context, sequence, TOKENS[12:15], chunk=1)
    assert context.truncate_sequence(sequence, 14) == 12
    assert_same_bits(extend(context, sequence, TOKENS[12:15], chunk=1), first)


@pytest.mark.parametrize(
    "model", [lambda: TinyQwen35("rar", key_size=24, value_size=40), TinyNemotron, TinyLfm]
)
def test_a_state_goes_to_the_cpu_and_back(gpu, write, model):
    path = write(model())
    context, cpu = on_gpu(path), on_cpu(path)
    expected = logits_of(cpu, TOKENS[:20])
    extend(context, start := context.create_sequence(), TOKENS[:12])
    middle = cpu.import_sequence(context.export_sequence(start))
    assert_close(extend(cpu, middle, TOKENS[12:16]), expected[12:16])
    end = context.import_sequence(state := cpu.export_sequence(middle))
    assert context.export_sequence(end) == state
    assert_close(extend(context, end, TOKENS[16:20]), expected[16:])


@pytest.mark.parametrize("fault", ["launch:15:719", "sync:1:999"])
def test_a_reply_outlives_a_fault_that_takes_its_state(machine, write, fault):
    path = write(TinyQwen35())
    request = {"prompt": TOKENS[:6], "max_tokens": 8, "temperature": 0, "logit_bias": VISIBLE}
    expected = text_of(Llama(path, device="cpu")(**request))
    with Llama(path) as llm:
        stream = llm(**request, stream=True)
        text = text_of([next(stream) for _ in range(3)])
        machine.set_faults(f"--fail {fault}")
        with pytest.warns(DeviceWarning, match=fault[-3:]):
            assert text + text_of(stream) == expected
        assert list(layers_by_device(llm)) == ["cpu"]
        assert text_of(llm(**request)) == expected


def test_a_convolution_of_one_tap_is_refused(gpu, write):
    with pytest.raises(ModelFileError, match="layer 0 is recurrent, but remembers nothing"):
        on_gpu(write(TinyLfm("c", taps=1)))


def test_keys_too_large_for_the_kernels_are_named(machine, write):
    with pytest.warns(DeviceWarning, match="CPU, because the model's recurrent keys have 136"):
        Llama(write(TinyQwen35(key_size=136))).close()
