"""The bytes of an exported sequence, built here from `runtime/sequence_state.h`'s description."""

import struct
from dataclasses import replace

import pytest

from support.decoding import (
    PAGE,
    assert_same_bits,
    extend,
    logits_of,
    open_context,
    random_tokens,
)
from support.tiny_gguf import SMALL, TinyModel
from surefoot.errors import InvalidArgumentError
from surefoot.native.context import Cache

TOKENS = random_tokens(200)
OWN_CACHE = 2**64 - 1
VERSION_2_HEADER = struct.Struct("<4sIQQQQQ")  # With one tail.


def fingerprint(sizes):
    result = 0
    for size in sizes:
        result = (result * 1000003 + size) % 2**64
    return result


def exported(context, length):
    sequence = context.create_sequence()
    extend(context, sequence, TOKENS)
    context.truncate_sequence(sequence, length)
    return context.export_sequence(sequence)


def as_version_1(state):
    """Of the small model, with its length and its keys and values."""
    length = VERSION_2_HEADER.unpack_from(state)[2]
    layers = fingerprint([SMALL.kv_heads, SMALL.head_size] * SMALL.layers)
    return struct.pack("<4sIQQ", b"SFSQ", 1, length, layers) + state[VERSION_2_HEADER.size :]


def test_version_2_is_written(tiny_path):
    state = exported(open_context(tiny_path), 90)
    # No window, its own cache, F16 keys and values, and no recurrent state.
    layers = fingerprint([SMALL.kv_heads, SMALL.head_size, 0, OWN_CACHE, 0, 0, 0] * SMALL.layers)
    assert VERSION_2_HEADER.unpack_from(state) == (b"SFSQ", 2, 90, layers, 1, 90, 0)
    values = SMALL.layers * 90 * 2 * SMALL.kv_heads * SMALL.head_size
    assert len(state) == VERSION_2_HEADER.size + 2 * values


@pytest.mark.parametrize("length", [0, 1, PAGE, 150])
def test_version_1_is_read(tiny_path, length):
    context = open_context(tiny_path)
    state = exported(context, length)
    sequence = context.import_sequence(as_version_1(state))
    assert context.export_sequence(sequence) == state
    expected = logits_of(context, TOKENS)[length:]
    assert_same_bits(extend(context, sequence, TOKENS[length:]), expected)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda state: state[:-1], "bytes"),
        (lambda state: state + b"\0", "bytes"),
        (lambda state: state[:16] + bytes(8) + state[24:], "other layers"),
        (lambda state: state[:-2] + b"\x00\x7e", "damaged"),
    ],
    ids=["cut off", "too long", "fingerprint", "NaN"],
)
def test_a_damaged_version_1_is_refused(tiny_path, damage, cause):
    state = as_version_1(exported(open_context(tiny_path), 90))
    context = open_context(tiny_path)
    with pytest.raises(InvalidArgumentError, match=cause):
        context.import_sequence(damage(state))
    assert context.cached_positions() == 0


@pytest.mark.parametrize(
    ("metadata", "settings"),
    [
        ({"llama.attention.sliding_window": 100}, {}),
        ({}, {"key_format": Cache.Q8_0}),
        ({}, {"value_format": Cache.Q8_0}),
    ],
    ids=["window", "keys", "values"],
)
def test_version_1_is_refused_by_a_cache_that_it_cannot_describe(tmp_path, metadata, settings):
    """The heads are alike on both sides, so the fingerprint alone would let it in."""
    shape = replace(SMALL, heads=2, head_size=32)  # Q8_0 needs whole blocks.
    layers = fingerprint([shape.kv_heads, shape.head_size] * shape.layers)
    state = struct.pack("<4sIQQ", b"SFSQ", 1, 0, layers)
    plain = open_context(TinyModel("F32", shape).write(tmp_path / "plain.gguf"))
    assert plain.sequence_length(plain.import_sequence(state)) == 0
    path = TinyModel("F32", shape, metadata=metadata).write(tmp_path / "other.gguf")
    other = open_context(path, **settings)
    with pytest.raises(InvalidArgumentError, match="other layers, cache formats"):
        other.import_sequence(state)
