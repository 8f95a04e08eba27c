"""Sequences, their pages of cache, and what a failed call leaves behind."""

import threading
from dataclasses import replace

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
from support.tiny_gguf import SMALL, TinyModel
from surefoot.errors import (
    CacheFullError,
    ContextOverflowError,
    InvalidArgumentError,
    StateError,
    UnsupportedModelError,
)
from surefoot.native.context import Output

TOKENS = random_tokens(200)
OTHER_TOKENS = random_tokens(200, seed=1)


@pytest.fixture
def context(tiny_path):
    return open_context(tiny_path)


def sequence_of(context, tokens):
    extend(context, sequence := context.create_sequence(), tokens)
    return sequence


def pages_used(context):
    return context.cached_positions() / PAGE


def test_pages_are_committed_as_they_fill_and_given_back(context):
    sequence = context.create_sequence()
    assert (pages_used(context), context.placement()[0].cache_bytes) == (0, 0)
    extend(context, sequence, TOKENS[:PAGE])
    assert pages_used(context) == 1
    page_bytes = context.placement()[0].cache_bytes
    assert page_bytes >= PAGE * SMALL.layers * 2 * SMALL.kv_heads * SMALL.head_size * 2
    extend(context, sequence, TOKENS[:1])
    assert (pages_used(context), context.placement()[0].cache_bytes) == (2, 2 * page_bytes)
    context.free_sequence(sequence)
    assert (pages_used(context), context.placement()[0].cache_bytes) == (0, 0)


def test_a_fork_shares_pages_until_it_writes(context):
    prefix = TOKENS[:150]
    source = sequence_of(context, prefix)
    fork = context.fork_sequence(source)
    assert (context.sequence_length(fork), pages_used(context)) == (150, 3)
    extend(context, fork, [7])
    assert pages_used(context) == 4
    extend(context, source, [8])
    assert pages_used(context) == 4
    assert_same_bits(extend(context, fork, [9]), logits_of(context, [*prefix, 7, 9])[-1:])
    context.free_sequence(fork)
    assert pages_used(context) == 3
    assert_same_bits(extend(context, source, [9]), logits_of(context, [*prefix, 8, 9])[-1:])


def test_a_rewound_fork_leaves_its_source_alone(context):
    source = sequence_of(context, TOKENS[:150])
    fork = context.fork_sequence(source)
    context.truncate_sequence(fork, 10)
    extend(context, fork, OTHER_TOKENS)
    assert_same_bits(extend(context, source, TOKENS[150:]), logits_of(context, TOKENS)[150:])


def test_forks_part_ways_in_one_batch(context):
    first = sequence_of(context, TOKENS[:70])
    second = context.fork_sequence(first)
    logits = context.decode(rows_for(first, [1, 2], 70) + rows_for(second, [3, 4], 70)).logits
    assert_same_bits(logits[:2], logits_of(context, [*TOKENS[:70], 1, 2])[70:])
    assert_same_bits(logits[2:], logits_of(context, [*TOKENS[:70], 3, 4])[70:])


@pytest.mark.parametrize(
    ("length", "kept", "pages"), [(999, 150, 3), (129, 129, 3), (128, 128, 2), (1, 1, 1), (0, 0, 0)]
)
def test_truncate(context, length, kept, pages):
    sequence = sequence_of(context, TOKENS[:150])
    assert context.truncate_sequence(sequence, length) == kept
    assert (context.sequence_length(sequence), pages_used(context)) == (kept, pages)
    assert_same_bits(extend(context, sequence, TOKENS[kept:]), logits_of(context, TOKENS)[kept:])


def test_outputs_come_in_the_order_of_their_rows(context):
    all_hidden = context.decode(
        rows_for(context.create_sequence(), TOKENS, 0, Output.HIDDEN)
    ).hidden
    sequence = context.create_sequence()
    outputs = context.decode(
        [(sequence, token, position, Output(position % 3)) for position, token in enumerate(TOKENS)]
    )
    assert_same_bits(outputs.logits, logits_of(context, TOKENS)[Output.LOGITS :: 3])
    assert_same_bits(outputs.hidden, all_hidden[Output.HIDDEN :: 3])


def test_an_empty_batch(context):
    assert context.decode([]).logits.shape == (0, SMALL.vocab_size)


@pytest.mark.parametrize("length", [0, 1, PAGE, 150])
def test_export_and_import(context, length):
    source = sequence_of(context, TOKENS)
    context.truncate_sequence(source, length)
    state = context.export_sequence(source)
    imported = context.import_sequence(state)
    assert context.sequence_length(imported) == length
    assert context.export_sequence(imported) == state
    assert_same_bits(
        extend(context, imported, TOKENS[length:]), extend(context, source, TOKENS[length:])
    )


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        (lambda state: b"", InvalidArgumentError, "not a saved sequence"),
        (lambda state: b"X" + state[1:], InvalidArgumentError, "not a saved sequence"),
        (lambda state: state[:4] + b"\x63" + state[5:], UnsupportedModelError, "version 99"),
        (lambda state: state[:8] + b"\xff" * 8 + state[16:], ContextOverflowError, "positions"),
        (lambda state: state[:-1], InvalidArgumentError, "bytes"),
        (lambda state: state + b"\0", InvalidArgumentError, "bytes"),
        (lambda state: state[:-2] + b"\x00\x7e", InvalidArgumentError, "damaged"),
        (lambda state: state[:-2] + b"\x00\x7c", InvalidArgumentError, "damaged"),
    ],
    ids=["empty", "magic", "version", "length", "cut off", "too long", "NaN", "infinity"],
)
def test_a_damaged_state_is_refused(context, damage, error, cause):
    state = context.export_sequence(sequence_of(context, TOKENS))
    pages = pages_used(context)
    with pytest.raises(error, match=cause):
        context.import_sequence(damage(state))
    assert pages_used(context) == pages


def test_the_state_of_another_model_is_refused(context, tmp_path):
    # The same number of bytes for each position, so only the shapes tell them apart.
    shape = replace(SMALL, kv_heads=1, head_size=16)
    other = open_context(TinyModel("F32", shape).write(tmp_path / "other.gguf"))
    with pytest.raises(InvalidArgumentError, match="other layers"):
        context.import_sequence(other.export_sequence(sequence_of(other, TOKENS)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"token": SMALL.vocab_size}, f"token id {SMALL.vocab_size} is out of range"),
        ({"token": -1}, "token id -1 is out of range"),
        ({"position": 12}, "position 11, not 12"),
        ({"position": 10}, "position 11, not 10"),
        ({"position": -1}, "position 11, not -1"),
        ({"sequence": 999}, "no sequence 999"),
        ({"output": 4}, "no output kind 4"),
    ],
)
def test_a_bad_row_fails_the_batch_and_changes_nothing(context, change, cause):
    sequence = sequence_of(context, TOKENS[:10])
    row = {"sequence": sequence, "token": 5, "position": 11, "output": Output.LOGITS} | change
    with pytest.raises(InvalidArgumentError, match=cause):
        context.decode([*rows_for(sequence, [5], 10), tuple(row.values())])
    assert_same_bits(extend(context, sequence, TOKENS[10:]), logits_of(context, TOKENS)[10:])


def test_a_freed_sequence_is_gone_for_good(context):
    context.free_sequence(freed := context.create_sequence())
    assert context.create_sequence() != freed
    for use in (
        context.free_sequence,
        context.fork_sequence,
        context.sequence_length,
        context.export_sequence,
    ):
        with pytest.raises(InvalidArgumentError, match=f"no sequence {freed}"):
            use(freed)


def test_the_context_fills_exactly(tiny_path):
    context = open_context(tiny_path, context_length=100)
    sequence = sequence_of(context, TOKENS[:99])
    with pytest.raises(ContextOverflowError, match="context window of 100"):
        extend(context, sequence, [1, 2])
    extend(context, sequence, [1])
    assert context.sequence_length(sequence) == 100


def test_the_cache_budget(tiny_path):
    """The least budget is one full context and a page to copy."""
    context = open_context(tiny_path, context_length=3 * PAGE, cache_bytes=1)
    first = sequence_of(context, TOKENS[: 2 * PAGE])
    second = sequence_of(context, OTHER_TOKENS[:PAGE])
    rows = rows_for(first, [1], 2 * PAGE) + rows_for(second, [2], PAGE)
    with pytest.raises(CacheFullError, match="KV cache is full"):
        context.decode(rows)
    assert [context.sequence_length(each) for each in (first, second)] == [2 * PAGE, PAGE]
    assert pages_used(context) == 3
    with pytest.raises(CacheFullError):
        context.import_sequence(context.export_sequence(first))
    assert pages_used(context) == 3
    context.free_sequence(second)
    expected = logits_of(open_context(tiny_path), [*TOKENS[: 2 * PAGE], 1])[-1:]
    assert_same_bits(context.decode(rows[:1]).logits, expected)


def test_a_call_in_progress_excludes_others_and_can_be_cancelled(tiny_path):
    # Attention over this many positions takes many seconds, unless it is cancelled.
    context = open_context(tiny_path, context_length=200_000, threads=1)
    sequence = sequence_of(context, TOKENS)
    rows = rows_for(sequence, [5] * 150_000, len(TOKENS), Output.NONE)
    failures = []

    def decode():
        while not failures:
            try:
                context.decode(rows)
            except Exception as error:
                if "another thread" not in str(error):  # The main thread's probe came first.
                    failures.append(error)

    def probe_until_refused():
        while worker.is_alive():
            context.sequence_length(sequence)
            worker.join(0.005)

    (worker := threading.Thread(target=decode)).start()
    try:
        with pytest.raises(StateError, match="another thread"):
            probe_until_refused()
    finally:
        context.cancel()
        worker.join()
    assert [(type(error), str(error)) for error in failures] == [
        (StateError, "the call was cancelled")
    ]
    assert (context.sequence_length(sequence), pages_used(context)) == (len(TOKENS), 4)


def test_a_closed_context(context):
    context.close()
    context.close()
    with pytest.raises(StateError, match="closed"):
        context.create_sequence()
