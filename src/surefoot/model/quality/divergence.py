"""How far one model's predictions are from a reference's."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.floating[Any]]

# What is measured at each token. The logprobs are of the token that really follows.
MEASURES = np.dtype(
    [("kl", float), ("agrees", bool), ("reference_logprob", float), ("logprob", float)]
)
Measures = NDArray[np.void]


@dataclass(frozen=True)
class Divergence:
    """KL divergences are in nats."""

    tokens: int
    kl_mean: float
    kl_standard_error: float | None  # One token has no spread.
    kl_median: float
    kl_99th_percentile: float
    top_token_agreement: float
    reference_perplexity: float
    perplexity: float

    @classmethod
    def of(cls, passages: Sequence[Measures]) -> "Divergence":
        whole = np.concatenate(passages)
        return cls(
            len(whole),
            float(whole["kl"].mean()),
            _standard_error([each["kl"] for each in passages]) if len(whole) > 1 else None,
            float(np.median(whole["kl"])),
            float(np.percentile(whole["kl"], 99)),
            float(whole["agrees"].mean()),
            *(float(np.exp(-whole[name].mean())) for name in ("reference_logprob", "logprob")),
        )


def measured(
    reference: Iterable[Logits], logits: Iterable[Logits], following: Iterable[int]
) -> Measures:
    """A row at a time, which stays in the CPU's cache, and in the logits' own precision."""
    return np.array(
        [_measured_row(*each) for each in zip(reference, logits, following, strict=True)], MEASURES
    )


def _measured_row(
    reference: Logits, logits: Logits, token: int
) -> tuple[float, bool, float, float]:
    tops = reference.argmax(), logits.argmax()
    first, second = reference - reference[tops[0]], logits - logits[tops[1]]
    weights = np.exp(first)
    totals = float(weights.sum()), float(np.exp(second).sum())
    logprobs = float(first[token]) - math.log(totals[0]), float(second[token]) - math.log(totals[1])
    # From the logits' differences, so that near models lose nothing to rounding.
    first -= second
    first *= weights
    kl = float(first.sum()) / totals[0] + math.log(totals[1] / totals[0])
    return max(kl, 0.0), tops[0] == tops[1], *logprobs


def _standard_error(passages: Sequence[Logits]) -> float:
    """A passage's tokens are alike, so the spread between passages counts if it is the larger."""
    values = np.concatenate(passages)
    mean = values.mean()

    def between(deviations: Logits) -> float:
        count = len(deviations)
        return math.sqrt((deviations**2).sum() * count / max(count - 1, 1)) / len(values)

    totals = np.array([(each - mean).sum() for each in passages])
    return max(between(values - mean), between(totals))
