"""How far a tiny model's results may be from an oracle's."""

import numpy as np

# Keys and values are cached as F16, whose rounding is 0.05%. Some layers amplify that.
TOLERANCE = 0.005
# llama.cpp also rounds queries, attention's weights and GELU to F16.
PEER_TOLERANCE = 2 * TOLERANCE
# A quantized matrix takes its inputs in 8 bits, which are off by up to 1%.
INTEGER_TOLERANCE = 0.05


def distance(actual, expected):
    """The worst token's error, as a share of its values' size."""
    return _errors(actual, expected).max()


def usual_distance(actual, expected):
    """The median token's."""
    return np.median(_errors(actual, expected))


def _errors(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
