"""The engine's encoders, as the gguf package decodes them."""

import gguf
import numpy as np
import pytest
from quantize_checks import (
    PEER_ERRORS,
    SEARCHED,
    Type,
    encoded,
    importance_of,
    inputs,
    relative_error,
    rounded,
    weights,
)

from surefoot.errors import InvalidArgumentError, NumericError, UnsupportedModelError
from surefoot.native.quantizer import Importance, Quantizer

SAMPLES = inputs(2048, 768, seed=1)
# A span of 512 leaves a shorter one at the end.
KNOWLEDGE = [None, importance_of(SAMPLES), importance_of(SAMPLES, 512)]


@pytest.mark.parametrize("kind", SEARCHED)
def test_errors_are_below_llama_quantizes(kind):
    assert relative_error(weights(), rounded(weights(), kind)) < PEER_ERRORS[kind]


@pytest.mark.parametrize("kind", ["Q8_0", "F16", "BF16", "F32"])
def test_plain_formats_have_the_bytes_of_the_gguf_package(kind):
    values = np.random.default_rng(0).standard_normal((40, 160), np.float32)
    values *= np.logspace(-9, 3, 40, dtype=np.float32)[:, None]
    # Ties, the floats beside them, and nothing at all.
    values[0] = np.tile([127, 0.5, -1.5, 2.5, np.nextafter(np.float32(0.5), np.float32(0))], 32)
    values[1] = 0
    assert encoded(values, kind).tobytes() == gguf.quantize(values, Type[kind]).tobytes()


def test_every_half_widens_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    wide = Quantizer(Type.F32, (1, halves.size)).encode(0, Type.F16, halves, 4 * halves.size)
    assert wide.tobytes() == halves.astype(np.float32).tobytes()


@pytest.mark.parametrize("kind", SEARCHED)
def test_each_kind_of_knowledge_lowers_the_error_on_other_inputs(kind):
    values, unseen = weights(32, 768), inputs(512, 768, seed=2).T
    plain, by_sizes, with_feedback = (
        np.linalg.norm((rounded(values, kind, each) - values) @ unseen) for each in KNOWLEDGE
    )
    assert by_sizes < 0.9 * plain
    assert with_feedback < 0.8 * by_sizes


@pytest.mark.parametrize("kind", SEARCHED)
def test_no_byte_depends_on_threads_slices_or_kernels(kind, monkeypatch):
    values = weights(37, 768)
    expected = [encoded(values, kind, each, threads=1) for each in KNOWLEDGE]
    monkeypatch.setenv("SUREFOOT_CPU", "generic")
    for each, wanted in zip(KNOWLEDGE, expected, strict=True):
        np.testing.assert_array_equal(encoded(values, kind, each, threads=3, step=21), wanted)


def test_each_expert_has_its_own_importance():
    values = weights(3 * 20, 768).reshape(3, 20, 768)
    squares = np.stack([np.roll(KNOWLEDGE[1].squares, shift) for shift in range(3)])
    together = encoded(values, "Q4_K", Importance(squares), step=25)
    alone = [encoded(values[n], "Q4_K", Importance(squares[n])) for n in range(3)]
    np.testing.assert_array_equal(together, np.concatenate(alone))


@pytest.mark.parametrize("kind", SEARCHED)
def test_awkward_rows(kind):
    usual = weights(1, 768)[0]
    lone = np.where(np.arange(768) == 300, 5, 0)
    rows = [0 * usual, 0 * usual + 0.25, 0 * usual - 3, lone, -lone, 1e-30 * usual]
    rows += [abs(usual), -abs(usual), 1e-3 * usual, 3e5 * usual, usual + 100 * lone]
    values = np.array(rows, np.float32)
    for importance in KNOWLEDGE:
        errors = (rounded(values, kind, importance) - values).astype(float)
        sizes = np.linalg.norm(values @ SAMPLES.T, axis=1)
        # Mins cannot be positive, so a row of one sign wastes some levels.
        assert (
            np.linalg.norm(errors @ SAMPLES.T, axis=1) < 2 * PEER_ERRORS[kind] * sizes + 1e-9
        ).all()


def test_inputs_that_were_always_zero_or_always_equal():
    samples = SAMPLES.copy()
    samples[:, :300], samples[:, 600:] = 0, samples[:, 599:600]
    values = weights(16, 768)
    for seen in samples, 0 * samples:
        result = rounded(values, "Q4_K", importance_of(seen, 512))
        assert np.isfinite(result).all()
        errors = (
            np.linalg.norm((each - values) @ seen.T) for each in (result, rounded(values, "Q4_K"))
        )
        assert next(errors) <= next(errors)


@pytest.mark.parametrize("kind", ["Q4_K", "Q4_0", "Q8_0", "F16"])
@pytest.mark.parametrize(
    ("value", "error"),
    [(np.nan, NumericError), (-np.inf, NumericError), (1e30, UnsupportedModelError)],
)
def test_weights_that_cannot_be_held(kind, value, error):
    values = weights(20)
    values[19, 255] = value
    with pytest.raises(error):
        encoded(values, kind)


@pytest.mark.parametrize(
    ("kind", "shape", "importance", "phrase"),
    [
        ("IQ2_S", (1, 256), None, "cannot be written"),
        ("I32", (1, 256), None, "not supported"),
        ("Q4_K", (1, 288), None, "no whole blocks"),
        ("Q4_K", (0, 256), None, "extent of 0"),
        ("Q4_K", (1, 256), Importance(np.full(256, np.nan, "f")), "finite"),
        ("Q4_K", (1, 256), Importance(np.ones(256, "f"), np.ones((256, 100), "f")), "span"),
        ("Q4_K", (1, 256), Importance(np.ones(256, "f"), np.ones((256, 256), "f"), 0), "damping"),
        (
            "Q4_K",
            (1, 256),
            Importance(np.ones(256, "f"), np.full((256, 256), np.inf, "f")),
            "finite inputs",
        ),
    ],
)
def test_refused_quantizers(kind, shape, importance, phrase):
    with pytest.raises(InvalidArgumentError, match=phrase):
        Quantizer(Type[kind], shape, importance)


@pytest.mark.parametrize(
    ("first", "count", "size", "phrase"),
    [
        (2, 256, 144, "has no 1 rows"),
        (-1, 256, 144, "has no"),
        (0, 200, 144, "whole"),
        (0, 256, 9, "144"),
    ],
)
def test_refused_rows(first, count, size, phrase):
    with pytest.raises(InvalidArgumentError, match=phrase):
        Quantizer(Type.Q4_K, (2, 256)).encode(first, Type.F32, np.zeros(count, "f"), size)
