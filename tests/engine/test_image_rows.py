"""Rows that carry embeddings. `tests/vision` holds their logits against transformers."""

import struct

import numpy as np
import pytest

from support.decoding import assert_same_bits, logits_of, open_context
from support.tiny_vision import SEEING_SHAPE, write_seeing_model
from support.towers import Grid, Illustrated
from surefoot.errors import InvalidArgumentError, NumericError

WIDTH = SEEING_SHAPE.width
ROW_FLOATS = {"idefics3": WIDTH, "qwen3vl": 2 * WIDTH, "gemma3": WIDTH}
GRIDS = Grid(5, 3, 7), Grid(26, 4, 2), Grid(50, 6, 5)  # Two that touch, and one across pages.
LENGTH = 100


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    return {name: write_seeing_model(folder / name, name)[0] for name in ROW_FLOATS}


def opened(paths, family, **settings):
    return open_context(paths[family], **settings), Illustrated(LENGTH, ROW_FLOATS[family], *GRIDS)


@pytest.mark.parametrize("family", ROW_FLOATS)
def test_calls_threads_and_neighbours_change_no_bit(paths, family):
    context, prompt = opened(paths, family, threads=1)
    whole = prompt.logits(context)
    ends = (5, 26, 40, 80, 81) if context.longest_span else (1, 9, 10, 30, 64, 79)
    assert_same_bits(prompt.logits(open_context(paths[family], threads=3), *ends, LENGTH), whole)

    other = Illustrated(70, ROW_FLOATS[family], Grid(0, 8, 8), seed=1)
    theirs = other.batch(context.create_sequence(), 0, 70)
    ours = prompt.batch(context.create_sequence(), 0, LENGTH)
    assert_same_bits(context.decode(theirs[0] + ours[0], ours[1] + theirs[1]).logits[70:], whole)


@pytest.mark.parametrize(("family", "first"), [("idefics3", 25), ("qwen3vl", 25), ("gemma3", 5)])
def test_which_rows_see_an_images_last(paths, family, first):
    context, prompt = opened(paths, family)
    before = prompt.logits(context)
    prompt.values[25] *= -1
    assert np.flatnonzero((prompt.logits(context) != before).any(axis=1))[0] == first


@pytest.mark.parametrize("family", ROW_FLOATS)
@pytest.mark.parametrize("length", [40, 50, 60, 90])
def test_a_sequence_goes_back_forks_and_travels(paths, family, length):
    context, prompt = opened(paths, family)
    whole = prompt.extend(context, sequence := context.create_sequence())
    context.truncate_sequence(sequence, length)
    kept = context.sequence_length(sequence)
    assert kept == (50 if (family, length) == ("gemma3", 60) else length)
    elsewhere = open_context(paths[family])
    copy = elsewhere.import_sequence(context.export_sequence(sequence))
    assert_same_bits(prompt.extend(elsewhere, copy), whole[kept:])
    assert_same_bits(prompt.extend(context, context.fork_sequence(sequence)), whole[kept:])


def test_text_in_an_images_place_forgets_it(paths):
    context, prompt = opened(paths, "qwen3vl")
    prompt.extend(context, sequence := context.create_sequence())
    context.truncate_sequence(sequence, 3)
    text = Illustrated(LENGTH, WIDTH)
    assert_same_bits(text.extend(context, sequence, 20, 60), logits_of(context, text.tokens)[3:60])


def test_two_way_rows_stay_together_in_a_long_prompt(paths):
    context = open_context(paths["gemma3"], longest_span=600)
    prompt = Illustrated(900, WIDTH, Grid(100, 16, 16), Grid(360, 20, 26))
    assert_same_bits(prompt.logits(context), prompt.logits(context, 100, 356, 360, 880, 900))


def test_version_3_lists_the_images(paths):
    context, prompt = opened(paths, "qwen3vl")
    prompt.extend(context, sequence := context.create_sequence(), 30)
    state = bytearray(context.export_sequence(sequence))
    header = struct.Struct("<4sIQQQQQ")
    assert header.unpack_from(state)[:3] == (b"SFSQ", 3, 30)
    assert struct.unpack_from("<Q8I", state, header.size) == (2, 5, 26, 3, 7, 26, 30, 4, 2)
    for field, value in [(0, 99), (2, 40), (3, 31), (4, 0), (5, 0), (6, 20)]:
        damaged = state.copy()
        struct.pack_into("<I", damaged, header.size + 4 * field, value)
        with pytest.raises(InvalidArgumentError):
            context.import_sequence(bytes(damaged))


@pytest.mark.parametrize(
    ("family", "change", "words"),
    [
        ("idefics3", {"position": -1}, "cannot lie at position -1"),
        ("idefics3", {"rows": 2**16, "columns": 2**16}, "cannot lie"),
        ("idefics3", {"rows": 9}, "overlap"),
        ("idefics3", {"first": 1}, "position 5 lacks its embedding"),
        ("idefics3", {"position": 200}, "must have some of the rows"),
        ("idefics3", {"embeddings": np.ones((21, WIDTH + 1))}, "do not fit"),
        ("gemma3", {"position": 90}, "must have all, together"),
        ("gemma3", {"rows": 100}, "raise image_max_tokens"),
    ],
)
def test_a_bad_image_is_refused_and_nothing_is_lost(paths, family, change, words):
    context, prompt = opened(paths, family)
    rows, (image, *rest) = prompt.batch(sequence := context.create_sequence(), 0, LENGTH)
    with pytest.raises(InvalidArgumentError, match=words):
        context.decode(rows, [image._replace(**change), *rest])
    assert_same_bits(prompt.extend(context, sequence), prompt.logits(context))


def test_a_failed_call_remembers_no_image(paths):
    context, prompt = opened(paths, "qwen3vl")
    prompt.values[6] = np.nan
    with pytest.raises(NumericError):
        prompt.extend(context, sequence := context.create_sequence())
    text = Illustrated(LENGTH, WIDTH)
    assert_same_bits(text.extend(context, sequence), logits_of(context, text.tokens))
