"""Log-probabilities, of the model's own logits before any bias, penalty or temperature."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from surefoot.native.handles import Floats

_ALTERNATIVE = struct.Struct("if")
# Of tokens. Finding their maxima is several times faster than partitioning a whole vocabulary.
_GROUPS = 1024


@dataclass(frozen=True, slots=True)
class Alternatives:
    """Pairs of a token and its logprob, in a tenth of the memory that tuples would take."""

    packed: bytes

    def __len__(self) -> int:
        return len(self.packed) // _ALTERNATIVE.size

    def __iter__(self) -> Iterator[tuple[int, float]]:
        return _ALTERNATIVE.iter_unpack(self.packed)


class ScoredToken(NamedTuple):
    token: int
    logprob: float
    top: Alternatives | tuple[()]  # The likeliest tokens at its place, in falling order.


def log_softmax(logits: Floats, axis: int = -1) -> Floats:
    highest, log_total = _normalizers(logits, axis)
    return logits - highest - log_total


def logprobs_of(tokens: list[int], logits: Floats) -> list[float]:
    highest, log_total = _normalizers(logits, -1)
    return cast(list[float], (logits[tokens] - highest - log_total).tolist())


def score_token(token: int, logits: Floats, top_count: int) -> ScoredToken:
    top = _likeliest(logits, min(top_count, len(logits)))
    own, *logprobs = logprobs_of([token, *top], logits)
    ranked = sorted(zip(top, logprobs, strict=True), key=lambda each: (-each[1], each[0]))
    packed = b"".join(_ALTERNATIVE.pack(*each) for each in ranked)
    return ScoredToken(token, own, Alternatives(packed) if top else ())


def _normalizers(logits: Floats, axis: int) -> tuple[Floats, Floats]:
    """What to take from a logit, one after the other, for its logprob."""
    highest = logits.max(axis, keepdims=True)
    highest = np.where(np.isfinite(highest), highest, np.float32(0))
    weights = logits - highest
    with np.errstate(divide="ignore"):
        return highest, np.log(np.exp(weights, out=weights).sum(axis, keepdims=True))


def _likeliest(logits: Floats, count: int) -> list[int]:
    """In any order."""
    if not count:
        return []
    # Each of the best groups has a token as good as their worst maximum, so few others can count.
    groups = min(max(count, _GROUPS), len(logits))
    maxima = logits[: len(logits) // groups * groups].reshape(-1, groups).max(0)
    tokens = np.flatnonzero(logits >= np.partition(maxima, -count)[-count])
    return cast(list[int], tokens[np.argpartition(logits[tokens], -count)[-count:]].tolist())
