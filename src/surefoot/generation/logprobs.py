"""Log-probabilities, of the model's own logits before any bias, penalty or temperature."""

from typing import NamedTuple

import numpy as np

from surefoot.native.handles import Floats


class ScoredToken(NamedTuple):
    token: int
    logprob: float
    top: tuple[tuple[int, float], ...]  # The likeliest tokens at its place, in falling order.


def log_softmax(logits: Floats, axis: int = -1) -> Floats:
    highest = logits.max(axis, keepdims=True)
    shifted: Floats = logits - np.where(np.isfinite(highest), highest, np.float32(0))
    with np.errstate(divide="ignore"):
        shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
    return shifted


def score_token(token: int, logits: Floats, top_count: int) -> ScoredToken:
    logprobs = log_softmax(logits)
    count = min(top_count, len(logprobs))
    top = np.argpartition(logprobs, -count)[-count:].tolist() if count else []
    top.sort(key=lambda other: (-logprobs[other], other))
    return ScoredToken(
        token, float(logprobs[token]), tuple((other, float(logprobs[other])) for other in top)
    )
