"""Logits through the public interface."""

import numpy as np

from support.decoding import random_tokens
from surefoot import Llama

TOKENS = random_tokens(40)


def scores_of(path, **options) -> np.ndarray:
    """Of each of TOKENS."""
    with Llama(path, logits_all=True, **{"device": "cpu"} | options) as llm:
        llm.eval(TOKENS)
        return llm.scores.copy()
