"""With one kernel set, a sequence's logits have the same bits however they are computed."""

import itertools
from dataclasses import replace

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
from support.sizes import full, some_quick
from support.tiny_gguf import FORMATS, Shape, TinyModel, every_format
from surefoot.native.context import Output, Weights

LONG = random_tokens(2051)
SHAPE = Shape(heads=4, head_size=64, vocab_size=263, context_length=4096)
ODD_SHAPE = replace(SHAPE, width=45, hidden=71, heads=6, head_size=10, rope_size=6, biases=True)
KERNELS = ["fastest", "generic"]
CHUNKS_AND_THREADS = [(1, 1), (1, 3), (7, 2), (64, 3), (None, 2)]


class Case:
    def __init__(self, folders, kernels, model, tokens):
        self.tokens = tokens
        self._path = model.write(folders.mktemp("case") / "model.gguf")
        self._kernels = kernels.replace("fastest", "")
        self.logits = logits_of(self.open(threads=1), tokens)

    def open(self, **settings):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SUREFOOT_CPU", self._kernels)
            return open_context(self._path, **settings)


@pytest.fixture(
    scope="module", params=list(itertools.product([*FORMATS, "odd sizes"], KERNELS)), ids="-".join
)
def case(request, tmp_path_factory):
    name, kernels = request.param
    if name == "odd sizes":  # It is small enough to fill three of attention's spans.
        return Case(tmp_path_factory, kernels, TinyModel("F16", ODD_SHAPE), LONG[:523])
    return Case(tmp_path_factory, kernels, TinyModel(name, SHAPE), LONG[:203])


@pytest.fixture(
    scope="module",
    params=[
        ("every format", "fastest"),
        ("odd sizes", "fastest"),
        full(("every format", "generic")),
        full(("odd sizes", "generic")),
    ],
    ids="-".join,
)
def long_case(request, tmp_path_factory):
    """Position matters only to attention, so one file of all formats stands for one of each."""
    name, kernels = request.param
    model = TinyModel("F16", ODD_SHAPE) if name == "odd sizes" else TinyModel(every_format(), SHAPE)
    return Case(tmp_path_factory, kernels, model, LONG)


def logits_among_others(context, tokens):
    """In batches of random sizes, shuffled with the rows of three other sequences."""
    rng = np.random.default_rng(0)
    ours, *others = (context.create_sequence() for _ in range(4))
    owners = rng.permutation([ours] * len(tokens) + others * 70).tolist()
    pending = {other: iter(rows_for(other, random_tokens(70, seed=other))) for other in others}
    pending[ours] = iter(rows_for(ours, tokens))
    rows = [next(pending[owner]) for owner in owners]
    logits = []
    while rows:
        size = rng.choice([1, 2, 3, 5, 9, 30, 150])
        logits.append(context.decode(rows[:size]).logits)
        del rows[:size]
    return np.concatenate(logits)[np.equal(owners, ours)]


@pytest.mark.parametrize(
    ("chunk", "threads"),
    some_quick(itertools.product([1, 7, 64, None], [1, 2, 3]), CHUNKS_AND_THREADS),
)
def test_chunks_and_threads(case, chunk, threads):
    context = case.open(threads=threads)
    assert context.threads == threads
    assert_same_bits(logits_of(context, case.tokens, chunk), case.logits)


@pytest.mark.parametrize(("chunk", "threads"), CHUNKS_AND_THREADS)
def test_chunks_and_threads_past_2000_positions(long_case, chunk, threads):
    context = long_case.open(threads=threads)
    assert_same_bits(logits_of(context, long_case.tokens, chunk), long_case.logits)


def test_beside_other_sequences(case):
    context = case.open(threads=3)
    assert_same_bits(logits_among_others(context, case.tokens), case.logits)


def test_beside_other_sequences_past_2000_positions(long_case):
    context = long_case.open(threads=2)
    assert_same_bits(logits_among_others(context, long_case.tokens), long_case.logits)


@pytest.mark.parametrize("weights", [Weights.COPY, Weights.MAPPED], ids=lambda mode: mode.name)
def test_wherever_the_weights_lie(case, weights):
    context = case.open(weights=weights)
    [device] = context.placement()
    assert (device.mapped_bytes if weights == Weights.COPY else device.weight_bytes) == 0
    sequence = context.create_sequence()
    assert_same_bits(extend(context, sequence, case.tokens[:-5]), case.logits[:-5])
    assert_same_bits(extend(context, sequence, case.tokens[-5:], chunk=1), case.logits[-5:])


@pytest.mark.parametrize("wanted", [[-1], [0, 5, 6, 64, 127, 128, 190]], ids=["last", "some"])
def test_whichever_rows_ask_for_output(case, wanted):
    context = case.open()
    rows = rows_for(context.create_sequence(), case.tokens, output=Output.NONE)
    for position in wanted:
        rows[position] = (*rows[position][:3], Output.LOGITS)
    rows[3] = (*rows[3][:3], Output.HIDDEN)
    assert_same_bits(context.decode(rows).logits, case.logits[wanted])


@pytest.mark.parametrize("kept", [31 * PAGE, 2003], ids=["between pages", "inside a page"])
def test_after_fork_truncate_export_and_import(long_case, kept):
    context = long_case.open()
    source = context.create_sequence()
    # The wrong turning leaves stale keys in the last page that is kept.
    detour = long_case.tokens[:kept] + random_tokens(90, seed=1)
    context.decode(rows_for(source, detour, output=Output.NONE))
    fork = context.fork_sequence(source)
    for sequence in (fork, source):
        assert context.truncate_sequence(sequence, kept) == kept
    elsewhere = long_case.open(threads=3, weights=Weights.MAPPED)
    imported = elsewhere.import_sequence(context.export_sequence(source))
    for owner, sequence in [(context, fork), (context, source), (elsewhere, imported)]:
        logits = extend(owner, sequence, long_case.tokens[kept:])
        assert_same_bits(logits, long_case.logits[kept:])
