"""Keys and values in Q8_0."""

import gguf
import numpy as np
import pytest

from support.decoding import assert_same_bits, extend, logits_of, open_context, random_tokens
from support.family_files import family_contents, family_gguf
from support.hf_families import FAMILIES
from support.sizes import full
from surefoot.errors import InvalidArgumentError, NumericError, UnsupportedModelError
from surefoot.native.context import Cache

Q8 = {"key_format": Cache.Q8_0, "value_format": Cache.Q8_0}
TOKENS = random_tokens(128)


def filled(path, **settings):
    context = open_context(path, context_length=256, **settings)
    sequence = context.create_sequence()
    extend(context, sequence, TOKENS)
    return context, context.export_sequence(sequence)


@pytest.mark.parametrize("settings", [Q8, {"key_format": Cache.Q8_0}, {"value_format": Cache.Q8_0}])
@pytest.mark.parametrize("name", ["llama", "qwen35", full("lfm3")])
def test_logits_stay_close_to_transformers_and_ignore_batching(name, settings, kernel_set):
    family = FAMILIES[name]
    context = open_context(family_gguf(name), context_length=256, **settings)
    logits, expected = logits_of(context, family.tokens()), family.expected()
    # Each cached value is off by up to 0.4% of its block's largest.
    assert np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 0.02
    assert_same_bits(logits_of(context, family.tokens(), chunk=1), logits)


def test_the_cache_is_ggufs_q8_0_of_the_same_values():
    path = family_gguf("gemma4-moe")
    (plain, _), (quantized, _) = filled(path), filled(path, **Q8)
    assert quantized.placement()[0].cache_bytes * 64 == plain.placement()[0].cache_bytes * 34

    # Only the first layer's inputs are the same on both sides.
    (_, plain), (_, quantized) = filled(family_gguf("llama")), filled(family_gguf("llama"), **Q8)
    blocks = len(TOKENS) * 4
    expected = np.frombuffer(plain, "<f2", blocks * 32, 48).reshape(-1, 32).astype(np.float32)
    stored = np.frombuffer(quantized, np.uint8, blocks * 34, 48).reshape(-1, 34)
    values = gguf.quants.dequantize(stored, gguf.GGMLQuantizationType.Q8_0)
    steps = np.abs(expected).max(axis=1, keepdims=True) / 127
    assert (np.abs(values - expected) <= 0.57 * steps).all()  # Half a step, and F16's rounding.


def test_a_state_fits_only_its_own_cache_formats():
    plain, plain_state = filled(family_gguf("llama"))
    quantized, quantized_state = filled(family_gguf("llama"), **Q8)
    for context, state in [(plain, quantized_state), (quantized, plain_state)]:
        with pytest.raises(InvalidArgumentError, match="cache formats"):
            context.import_sequence(state)


@pytest.mark.parametrize(("factor", "finding"), [(1e7, "range"), (np.nan, "non-finite")])
def test_a_value_that_does_not_fit_is_an_error(tmp_path, factor, finding):
    contents, name = family_contents("llama"), "blk.1.attn_v.weight"
    path = contents.with_tensors({name: contents.values(name) * factor}).write(tmp_path / "m.gguf")
    with pytest.raises(NumericError, match=f"layer 1 .*{finding}"):
        filled(path, **Q8)


def test_heads_that_are_no_whole_blocks_are_refused(tmp_path):
    contents = family_contents("llama").with_tensors({"rope_freqs.weight": None})
    sizes = ("attention.key_length", "attention.value_length", "rope.dimension_count")
    heads = {"attention.head_count": 8, "attention.head_count_kv": 4}
    path = contents.with_settings(heads | dict.fromkeys(sizes, 16)).write(tmp_path / "m.gguf")
    with pytest.raises(UnsupportedModelError, match=r"multiple of 32 .* have 16"):
        open_context(path, **Q8)
