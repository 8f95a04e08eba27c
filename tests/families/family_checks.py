"""Runs a family's file, and measures how far it is from an oracle."""

from contextlib import closing

from support.decoding import logits_of, open_context
from support.hf_families import FAMILIES
from support.tiny_bert import hidden_states
from support.tolerances import INTEGER_TOLERANCE, TOLERANCE, distance
from surefoot.native.model_file import ModelFile
from surefoot.scheduler.heads import read_classifier, read_projection

CONTEXT = 256


def run(path, tokens, chunk=None, **settings):
    """The logits of each token, or an encoder's hidden states."""
    context = open_context(path, **{"context_length": CONTEXT, "threads": 1} | settings)
    if context.has_logits:
        return logits_of(context, tokens, chunk)
    with closing(ModelFile(path)) as file:
        read_classifier(file, context)  # For its refusals.
        return read_projection(file, context)(hidden_states(context, tokens))


def assert_matches_transformers(name, path):
    family = FAMILIES[name]
    tolerance = INTEGER_TOLERANCE if "mxfp4" in name else TOLERANCE
    assert distance(run(path, family.tokens()), family.expected()) < tolerance
