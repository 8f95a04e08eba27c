"""Runs a family's file, and measures how far it is from an oracle."""

import numpy as np

from support.decoding import logits_of, open_context
from support.hf_families import FAMILIES
from support.tiny_bert import hidden_states

CONTEXT = 256
# Keys and values are cached as F16, whose rounding is 0.05%. Some layers amplify that.
TOLERANCE = 0.005
# A quantized matrix takes its inputs in 8 bits, which are off by up to 1%.
INTEGER_TOLERANCE = 0.05


def run(path, tokens, chunk=None, **settings):
    """The logits of each token, or an encoder's hidden states."""
    context = open_context(path, **{"context_length": CONTEXT, "threads": 1} | settings)
    if context.has_logits:
        return logits_of(context, tokens, chunk)
    return hidden_states(context, tokens)


def assert_matches_transformers(name, path):
    family = FAMILIES[name]
    tolerance = INTEGER_TOLERANCE if "mxfp4" in name else TOLERANCE
    assert distance(run(path, family.tokens()), family.expected()) < tolerance


def distance(actual, expected):
    """The worst token's error, as a share of its values' size."""
    assert actual.shape == expected.shape
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
