"""Sequences that keep only their end: sliding windows and recurrent states."""

import itertools
import random
import struct

import numpy as np
import pytest

from support.decoding import (
    PAGE,
    assert_same_bits,
    extend,
    logits_of,
    open_context,
    random_tokens,
    rows_for,
)
from support.family_files import family_contents, family_gguf
from support.hf_families import FAMILIES
from support.sizes import some_quick
from surefoot.errors import (
    CacheFullError,
    InvalidArgumentError,
    NumericError,
    StateError,
)
from surefoot.native.context import Cache, Output

# Recurrent; windows beside full layers, with borrowed caches; and windows alone.
USUAL = ["qwen35moe", "gemma4", "phi3-window"]
# Convolutions beside windows; Mamba-2; and latents.
OTHERS = ["lfm3", "nemotron-h-latent", "granitehybrid", "deepseek-v3"]
NAMES = some_quick([*USUAL, *OTHERS[:-1]], USUAL)
WINDOW = 40
TOKENS = random_tokens(700)


def context_of(name, **settings):
    return open_context(family_gguf(name), **{"context_length": 1024, "threads": 1} | settings)


def cache_bytes(context):
    return context.placement()[0].cache_bytes


def sequence_of(context, length):
    sequence = context.create_sequence()
    extend(context, sequence, TOKENS[:length])
    return sequence


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "cache"),
    some_quick(
        itertools.product(USUAL + OTHERS, [Cache.F16, Cache.Q8_0]),
        [*zip(USUAL, [Cache.F16, Cache.F16, Cache.Q8_0], strict=True), ("lfm3", Cache.F16)],
    ),
)
def test_any_history_gives_the_bits_of_a_fresh_sequence(name, cache):
    settings = {"key_format": cache, "value_format": cache, "context_length": 2048}
    context = context_of(name, threads=3, **settings)
    fresh = context_of(name, keeps_whole_windows=True, **settings)
    chance = random.Random(1)
    histories = {context.create_sequence(): []}
    for step in range(60):
        sequence = chance.choice(list(histories))
        tokens = histories[sequence]
        action = chance.choice(["fork", "truncate", "checkpoint", "checkpoint", "export", "free"])
        if action == "fork":
            histories[context.fork_sequence(sequence)] = tokens.copy()
        elif action == "truncate" or len(tokens) > 500:
            wanted = chance.randint(len(tokens) // 3, len(tokens))
            reach = context.sequence_reach(sequence, wanted)
            assert context.truncate_sequence(sequence, wanted) == reach <= wanted
            del tokens[reach:]
        elif action == "checkpoint":
            context.checkpoint_sequence(sequence)
        elif action == "export":
            histories[context.import_sequence(context.export_sequence(sequence))] = tokens.copy()
        elif len(histories) > 1:
            context.free_sequence(sequence)
            del histories[sequence]

        # Two sequences' rows, shuffled together.
        waiting = {}
        for each in chance.sample(list(histories), min(2, len(histories))):
            added = random_tokens(chance.choice([1, 5, 70, 150]), step + each)
            waiting[each] = rows_for(each, added, len(histories[each]), Output.NONE)
            waiting[each][-1] = (*waiting[each][-1][:3], Output.LOGITS)
            histories[each] += added
        turns = [each for each, own in waiting.items() for _ in own]
        rows = [waiting[each].pop(0) for each in chance.sample(turns, len(turns))]
        asked = [row[0] for row in rows if row[3] == Output.LOGITS]
        for each, logits in zip(asked, context.decode(rows).logits, strict=True):
            assert_same_bits(logits, logits_of(fresh, histories[each])[-1])
    for sequence in histories:
        context.free_sequence(sequence)
    assert cache_bytes(context) == 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kept", [150, 160, 180])
def test_a_mark_takes_guesses_back_as_if_they_had_never_come(name, kept):
    context, plain = context_of(name), context_of(name)
    sequence = sequence_of(context, 150)
    context.mark_sequence(sequence)
    extend(context, sequence, TOKENS[150:180])
    reach = 150 if context.is_recurrent and kept < 180 else kept
    fork = context.fork_sequence(sequence)
    extend(plain, twin := sequence_of(plain, 100), TOKENS[100:reach])
    expected = plain.export_sequence(twin)
    for each in (sequence, fork):
        assert context.truncate_sequence(each, kept) == reach
        assert context.export_sequence(each) == expected
    context.free_sequence(fork)
    assert cache_bytes(context) == cache_bytes(plain)


@pytest.mark.parametrize("name", NAMES)
def test_a_mark_holds_nothing_beyond_one_call(name):
    context, plain = context_of(name), context_of(name)
    sequence = sequence_of(context, 150)
    context.mark_sequence(sequence)
    extend(context, sequence, TOKENS[150:160])
    extend(context, sequence, TOKENS[160:400])
    extend(plain, sequence_of(plain, 160), TOKENS[160:400])
    assert context.sequence_reach(sequence, 150) == 0
    assert cache_bytes(context) == cache_bytes(plain)


def test_a_window_bounds_memory():
    context, whole = context_of("phi3-window"), context_of("phi3-window", keeps_whole_windows=True)
    sequence = sequence_of(context, PAGE)
    page_bytes = cache_bytes(context)
    for start in range(PAGE, len(TOKENS), 7):
        extend(context, sequence, TOKENS[start : start + 7])
        assert cache_bytes(context) <= 3 * page_bytes
    sequence_of(whole, len(TOKENS))
    assert cache_bytes(whole) == 11 * page_bytes


@pytest.mark.parametrize("window", [1, WINDOW, 64, 257, 300])
@pytest.mark.parametrize("threads", [1, 3])
def test_one_layer_with_a_window_sees_just_that_many_tokens(tmp_path, window, threads):
    """RoPE depends only on distances, so the same tokens at the start are an oracle."""
    contents = family_contents("phi3-window").with_settings({"block_count": 1})
    contents = contents.with_tensors(
        {name: None for name in contents.tensors if name.startswith("blk.1.")}
    )
    contexts = [
        open_context(
            contents.with_settings({"attention.sliding_window": size}).write(tmp_path / f"{size}"),
            context_length=1024,
            threads=threads,
        )
        for size in (window, 1000)
    ]
    logits = logits_of(contexts[0], TOKENS)
    assert_same_bits(logits_of(contexts[0], TOKENS, chunk=1), logits)
    for end in (window + 1, 320, 512, 513, 556, 700):
        expected = logits_of(contexts[1], TOKENS[end - window : end])[-1]
        assert relative_error(logits[end - 1], expected) < 0.003


def test_recurrent_heads_of_any_size_match_transformers(tmp_path, kernel_set):
    family = FAMILIES["qwen35"].varied(linear_key_head_dim=76, linear_value_head_dim=76)
    context = open_context(family.gguf(tmp_path), context_length=256)
    sequence = context.create_sequence()
    first = extend(context, sequence, family.tokens()[:100])
    copy = context.import_sequence(context.export_sequence(sequence))
    logits = np.concatenate([first, extend(context, copy, family.tokens()[100:], chunk=1)])
    assert max(map(relative_error, logits, family.expected())) < 0.005


def test_a_window_goes_back_a_page_by_itself_and_further_to_a_checkpoint():
    context = context_of("gemma4")
    sequence = sequence_of(context, 200)
    context.checkpoint_sequence(sequence)
    extend(context, sequence, TOKENS[200:600])
    reaches = {length: context.sequence_reach(sequence, length) for length in (536, 400, 136, 60)}
    assert reaches == {536: 536, 400: 200, 136: 136, 60: 0}


def test_a_state_goes_back_only_to_the_first_two_and_last_two_checkpoints():
    context = context_of("qwen35")
    sequence = context.create_sequence()
    for start in range(0, 60, 10):
        extend(context, sequence, TOKENS[start : start + 10])
        context.checkpoint_sequence(sequence)
    extend(context, sequence, TOKENS[60:65])
    for each in (sequence, context.import_sequence(context.export_sequence(sequence))):
        reaches = [context.sequence_reach(each, length) for length in (9, 19, 49, 59, 64, 65)]
        assert reaches == [0, 10, 20, 50, 60, 65]


@pytest.mark.parametrize("name", NAMES)
def test_the_least_cache_fills_the_context_at_the_cost_of_checkpoints(name):
    context = context_of(name, cache_bytes=1, context_length=2048)
    tokens = random_tokens(2048)
    sequence = context.create_sequence()
    for start, end in [(0, 300), (300, 301), (301, 600), (600, 900), (900, 2048)]:
        logits = extend(context, sequence, tokens[start:end])
        context.checkpoint_sequence(sequence)
    assert_same_bits(logits[-1], logits_of(context_of(name, context_length=2048), tokens)[-1])


def test_running_out_of_states_is_named_and_loses_nothing():
    context = context_of("qwen35", cache_bytes=1)
    first, second = sequence_of(context, 10), sequence_of(context, 10)
    with pytest.raises(CacheFullError, match="recurrent states"):
        extend(context, first, TOKENS[10:20])
    context.free_sequence(second)
    expected = logits_of(context_of("qwen35"), TOKENS[:20])[10:]
    assert_same_bits(extend(context, first, TOKENS[10:20]), expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_call_that_fails_late_leaves_the_sequence_as_it_was(tmp_path, name):
    contents = family_contents(name)
    table = contents.values("token_embd.weight").copy()
    tied = {} if "output.weight" in contents.tensors else {"output.weight": table.copy()}
    table[2] = np.nan
    path = contents.with_tensors({"token_embd.weight": table} | tied).write(tmp_path / "bad.gguf")
    context = open_context(path, context_length=1024)
    expected = logits_of(context, TOKENS[:210])[200:]
    sequence = sequence_of(context, 200)
    with pytest.raises(NumericError):
        extend(context, sequence, [*random_tokens(400, 5), 2])
    context.cancel()
    with pytest.raises(StateError, match="cancelled"):
        extend(context, sequence, TOKENS[:5])
    context.resume()
    assert_same_bits(extend(context, sequence, TOKENS[200:210]), expected)


def test_a_saved_window_moves_between_contexts_that_free_it_or_not():
    freeing, keeping = context_of("gemma4"), context_of("gemma4", keeps_whole_windows=True)
    expected = logits_of(keeping, TOKENS[:510])[500:]
    small = freeing.export_sequence(sequence_of(freeing, 500))
    large = keeping.export_sequence(sequence_of(keeping, 500))
    assert len(small) < len(large)
    for context, state in [(keeping, small), (freeing, large)]:
        sequence = context.import_sequence(state)
        assert context.sequence_reach(sequence, 200) == 0
        assert_same_bits(extend(context, sequence, TOKENS[500:510]), expected)


def test_windows_that_overlap_are_saved_and_restored_once():
    context = context_of("phi3-window")
    whole = context_of("phi3-window", keeps_whole_windows=True)
    expected = logits_of(whole, TOKENS[:300])
    sequence = sequence_of(context, 1)
    page_bytes = cache_bytes(context)
    context.truncate_sequence(sequence, 0)
    for start in range(0, 280, 70):
        extend(context, sequence, TOKENS[start : start + 70])
        context.checkpoint_sequence(sequence)
    extend(context, sequence, TOKENS[280:290])
    state = context.export_sequence(sequence)
    context.free_sequence(sequence)
    headers = 4 * 16
    assert len(state) == len(whole.export_sequence(sequence_of(whole, 290))) + headers
    sequence = context.import_sequence(state)
    assert cache_bytes(context) == 5 * page_bytes
    for length in (290, 280, 205, 140, 70, 10):
        assert context.truncate_sequence(sequence, length) == length
        copy = context.fork_sequence(sequence)
        extend(context, copy, random_tokens(5, seed=9))
        assert_same_bits(extend(context, sequence, TOKENS[length:300]), expected[length:])


@pytest.mark.parametrize("name", NAMES)
def test_a_damaged_state_is_refused_and_holds_no_memory(name):
    context = context_of(name)
    sequence = sequence_of(context, 200)
    context.checkpoint_sequence(sequence)
    extend(context, sequence, TOKENS[200:300])
    state = context.export_sequence(sequence)
    context.free_sequence(sequence)
    damaged = [state[:cut] for cut in (0, 24, 31, 40, 63, 64, len(state) - 1)]
    damaged += [state + b"\0", state[:-4] + b"\xff" * 4]
    for offset in range(24, 64, 8):  # The count of tails, and each one's length and first page.
        for value in (299 + offset, 2**63, 2**64 - 1):
            damaged.append(state[:offset] + struct.pack("<Q", value) + state[offset + 8 :])
    for data in damaged:
        with pytest.raises(InvalidArgumentError, match="saved sequence"):
            context.import_sequence(data)
    assert cache_bytes(context) == 0
