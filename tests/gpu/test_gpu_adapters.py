"""Adapters that come, go and stack while a model is on a GPU."""

import copy
import itertools
from contextlib import closing

import pytest
from gpu_reference import BATCHES, assert_close, in_batches, on_cpu, on_gpu
from tiny_families import TinyQwen35

from support.decoding import assert_same_bits, logits_of, random_tokens
from support.replies import VISIBLE, text_of
from support.sizes import full
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import DeviceWarning, OutOfMemoryError
from surefoot.native.model_file import ModelFile

TOKENS = random_tokens(sum(BATCHES))


def two_adapters(base):
    """The second has a higher rank and more matrices, so it needs more room to work in."""
    names = [n for n, t in base.tensors.items() if t.data.ndim == 2 and "conv" not in n]
    names = [name for name in names if "embd" not in name]
    return TinyAdapter(base, names[::2]), TinyAdapter(base, names, rank=40, format="F16", seed=2)


def added(context, path):
    with closing(ModelFile(path)) as file:
        return context.add_adapter(file)


def stacked(first, second):
    second = copy.copy(second)
    second.base = first.merged(0.3)
    return second.merged(-0.2)


@pytest.mark.parametrize("model", [lambda: TinyModel("F32", SMALL), full(TinyQwen35)])
def test_a_stack(kind_of_card, write, model):
    first, second = two_adapters(base := model())
    context = on_gpu(write(base))
    ids = added(context, write(first)), added(context, write(second))
    context.use_adapters(((ids[0], 0.3), (ids[1], -0.2)))
    expected = logits_of(on_cpu(write(stacked(first, second))), TOKENS)
    assert_close(in_batches(context, TOKENS), expected)


@pytest.mark.full
def test_a_late_adapter_gives_the_bits_of_one_that_came_with_the_model(gpu, write):
    first, second = two_adapters(base := TinyModel("F32", SMALL))
    path, tokens, sizes = write(base), TOKENS[:12], (10, 1, 1)
    with closing(ModelFile(write(first))) as file:
        context = on_gpu(path, adapter=file, adapter_scale=0.3)
    with_first = in_batches(context, tokens, sizes)
    late = added(context, write(second))
    # The same launches at another scale, which a graph that is replayed must not miss.
    for scale in (0.5, 0.25):
        context.use_adapters(((late, scale),))
        with closing(ModelFile(write(second))) as file:
            expected = in_batches(on_gpu(path, adapter=file, adapter_scale=scale), tokens, sizes)
        assert_same_bits(in_batches(context, tokens, sizes), expected)
    context.use_adapters(((0, 0.3),))
    context.remove_adapter(late)
    assert_same_bits(in_batches(context, tokens, sizes), with_first)
    context.remove_adapter(0)
    assert_same_bits(in_batches(context, tokens, sizes), in_batches(on_gpu(path), tokens, sizes))


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (lambda: TinyModel("F32", SMALL), {"gpu_layers": 1}),
        (lambda: TinyModel("F32", SMALL), {"tensor_split": (1, 1)}),
        (TinyQwen35, {"cpu_expert_layers": 1}),
    ],
    ids=["borrowed layers", "two GPUs", "experts on the CPU"],
)
def test_a_split_model(machine, write, model, settings):
    machine.reset("--fast --gpus 2")
    first, second = two_adapters(base := model())
    context, tokens = on_gpu(write(base), **settings), random_tokens(133)
    ids = added(context, write(first)), added(context, write(second))
    context.use_adapters(((ids[0], 0.3), (ids[1], -0.2)))
    expected = logits_of(on_cpu(write(stacked(first, second))), tokens)
    assert_close(in_batches(context, tokens, (130, 2, 1)), expected)


def test_no_room_for_an_adapter_leaves_the_model_on_its_gpu(machine, write):
    _, adapter = two_adapters(base := TinyModel("F32", SMALL))
    with Llama(write(base), device="cuda") as llm:
        machine.set_faults("--fail alloc:1:2")
        with pytest.raises(OutOfMemoryError, match="no room for the adapter"):
            llm.load_lora(write(adapter))
        machine.set_faults("")
        assert llm.lora_adapters == []
        llm("Hi", max_tokens=1, lora=llm.load_lora(write(adapter)).id)
        assert llm.placement[-1].device == "cuda:0"


def test_a_fault_replays_each_reply_with_its_own(machine, write):
    first, second = two_adapters(base := TinyModel("F32", SMALL))
    path, files = write(base), {"a": write(first), "b": write(second)}
    request = {"prompt": "Hi", "max_tokens": 12, "temperature": 0, "logit_bias": VISIBLE}
    choices = ["a", "b", []]
    with Llama(path, device="cpu", lora_adapters=files) as llm:
        expected = [text_of(llm(**request, lora=each)) for each in choices]
    assert len(set(expected)) == 3
    with Llama(path, lora_adapters=files) as llm:
        streams = [llm(**request, stream=True, lora=each) for each in choices]
        starts = [text_of(itertools.islice(stream, 1)) for stream in streams]
        machine.set_faults("--fail launch:1:999")
        with pytest.warns(DeviceWarning):
            ends = list(map(text_of, streams))
        assert list(map(str.__add__, starts, ends)) == expected
        machine.set_faults("")
        assert text_of(llm(**request, lora="b")) == expected[1]
        assert llm.placement[-1].device == "cuda:0"
