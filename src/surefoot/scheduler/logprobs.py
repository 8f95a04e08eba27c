"""Log-probabilities, of the model's own logits before any bias, penalty or temperature."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefoot.native.handles import Floats

_ALTERNATIVE = struct.Struct("if")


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
    packed = b"".join(_ALTERNATIVE.pack(other, logprobs[other]) for other in top)
    return ScoredToken(token, float(logprobs[token]), Alternatives(packed) if top else ())
