"""Latent attention, whose heads each have matrices of their own, and share one cached key."""

import pytest
from gpu_reference import (
    BATCHES,
    assert_close,
    assert_no_worse_than_cpu,
    in_batches,
    on_cpu,
    on_gpu,
)
from tiny_families import TinyDeepSeek

from support.decoding import PAGE, extend, logits_of, random_tokens
from support.sizes import full
from surefoot import Llama
from surefoot.errors import DeviceWarning
from surefoot.native.context import Cache

TOKENS = random_tokens(sum(BATCHES))
Q8 = {"key_format": Cache.Q8_0, "value_format": Cache.Q8_0}


@pytest.mark.parametrize(
    "sizes",
    [
        {"heads": 5, "latent": 512, "rotated": 64, "plain": 192, "value": 64},
        {"latent": 32, "rotated": 6, "plain": 21, "value": 43},
        full({"heads": 128, "latent": 32, "rotated": 8, "plain": 8, "value": 8}),
    ],
    ids=str,
)
def test_heads_of_any_size_and_number(gpu, write, sizes):
    path = write(TinyDeepSeek(1, **sizes))
    assert_close(in_batches(on_gpu(path), TOKENS), logits_of(on_cpu(path), TOKENS))


@pytest.mark.full
@pytest.mark.parametrize("format", ["Q8_0", "Q4_0"])
def test_quantized_heads(kind_of_card, write, format):
    path = write(model := TinyDeepSeek(1, format=format))
    assert_no_worse_than_cpu(on_gpu(path), model, path, (150, 7, 1))


@pytest.mark.parametrize("cache", [{}, Q8, full({"key_format": Cache.Q8_0})], ids=str)
def test_a_cache_goes_to_the_cpu_and_back(gpu, write, cache):
    path, tokens = write(TinyDeepSeek()), random_tokens(90)
    context, cpu = on_gpu(path, **cache), on_cpu(path, **cache)
    expected = logits_of(cpu, tokens)
    extend(context, start := context.create_sequence(), tokens[:60])
    middle = cpu.import_sequence(context.export_sequence(start))
    assert_close(extend(cpu, middle, tokens[60:70]), expected[60:70])
    end = context.import_sequence(state := cpu.export_sequence(middle))
    assert context.export_sequence(end) == state
    assert_close(extend(context, end, tokens[70:89]), expected[70:89])
    assert_close(extend(context, end, tokens[89:]), expected[89:])


def test_the_cpu_caches_each_key_once_and_no_value(write):
    context = on_cpu(write(TinyDeepSeek(2, latent=512, rotated=64)))
    extend(context, sequence := context.create_sequence(), random_tokens(PAGE))
    latents = 2 * PAGE * (512 + 64) * 2
    assert context.placement()[0].cache_bytes == latents
    assert 0 < len(context.export_sequence(sequence)) - latents < 100


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [({"latent": 40}, "latents have 40 values"), ({"latent": 512, "rotated": 96}, "keys have 608")],
)
def test_sizes_that_the_kernels_do_not_take_are_named(machine, write, sizes, cause):
    with pytest.warns(DeviceWarning, match=f"CPU, because the model's {cause}"):
        Llama(write(TinyDeepSeek(1, **sizes))).close()
