"""Plain decoders of the formats that the released `gguf` package cannot decode.

Each takes bytes as [..., a block's bytes]. tests/peer holds them against llama.cpp's.
"""

from collections.abc import Callable

import numpy as np

_CODES = np.arange(127)
_MAGNITUDES = np.ldexp(_CODES % 8 + 8.0 * (_CODES >= 8), np.maximum(_CODES // 8, 1) - 10)


def encode_f8(values: np.ndarray) -> np.ndarray:
    """To the nearest. F8_E4M3 has no infinities, so those become NaN."""
    codes = np.searchsorted((_MAGNITUDES[1:] + _MAGNITUDES[:-1]) / 2, abs(values))
    return (np.where(np.isfinite(values), codes, 127) + 128 * np.signbit(values)).astype("u1")


def _f8(blocks: np.ndarray) -> np.ndarray:
    return np.r_[_MAGNITUDES, np.nan, -_MAGNITUDES, np.nan].astype("f4")[blocks]


def _scaled(scale_bytes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return scale_bytes.copy().view("f2").astype("f4") * values.astype("f4")


def _binary(blocks: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(blocks[..., 2:], axis=-1, bitorder="little")
    return _scaled(blocks[..., :2], 2.0 * bits - 1)


def _pairs(blocks: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(blocks[..., 2:], axis=-1, bitorder="little")
    return _scaled(blocks[..., :2], bits[..., 0::2] + 2.0 * bits[..., 1::2] - 1)


def _ternary(blocks: np.ndarray) -> np.ndarray:
    """A byte is a fraction of 256, whose digits in base 3 are those of one run after another."""
    runs = [
        blocks[..., start:stop].astype(int) * 3**digit % 256 * 3 // 256
        for start, stop, digits in [(0, 16, 5), (16, 24, 5), (24, 26, 4)]
        for digit in range(digits)
    ]
    return _scaled(blocks[..., 26:], np.concatenate(runs, axis=-1) - 1)


DECODERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Q2_0": _pairs,
    "Q1_0": _binary,
    "PQ2_0": _pairs,
    "PTQ1_0": _ternary,
    "F8_E4M3": _f8,
}
