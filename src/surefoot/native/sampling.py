"""Chooses a token from logits or candidates, in the engine."""

from collections.abc import Sequence
from ctypes import c_float, c_int32, sizeof
from dataclasses import dataclass

from surefoot.errors import InvalidArgumentError
from surefoot.native import abi
from surefoot.native.context import Candidates
from surefoot.native.handles import Floats, float_buffer
from surefoot.native.library import engine
from surefoot.util.checks import checked_float, checked_int

Draw = abi.Draw

_ROW_LENGTH = 128  # Of candidates.
_ROW_BYTES = _ROW_LENGTH * sizeof(abi.Candidate)


@dataclass(frozen=True)
class Sampling:
    """See `sf_sampling`."""

    seed: int
    temperature: float = 0.8
    top_k: int = 40
    typical_p: float = 1.0
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    mirostat_mode: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1

    def __post_init__(self) -> None:
        """The engine checks too, but only after it has evaluated the whole prompt."""
        for name, value in vars(self).items():
            check = checked_int if name in ("seed", "top_k", "mirostat_mode") else checked_float
            object.__setattr__(self, name, check(name, value))
        if self.repeat_penalty <= 0:
            raise InvalidArgumentError(f"repeat_penalty must be above 0, not {self.repeat_penalty}")
        if self.mirostat_mode not in (0, 1, 2):
            raise InvalidArgumentError(f"mirostat_mode must be 0, 1 or 2, not {self.mirostat_mode}")


class Sampler:
    def __init__(self, sampling: Sampling) -> None:
        top_k = min(max(sampling.top_k, 0), 2**31 - 1)
        self._settings = abi.Sampling(**vars(sampling) | {"top_k": top_k})
        self._draw = Draw(self._settings)
        self.mu = c_float(2 * sampling.mirostat_tau)  # Mirostat's state, which each draw updates.
        self._token = c_int32()
        penalties = sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty
        self._has_penalties = penalties != (1, 0, 0)

    def sample(self, logits: Floats, recent: Sequence[int], index: int) -> int:
        """Penalties count the tokens in `recent`. `index` is the token's place in its reply."""
        window = (c_int32 * len(recent))(*recent) if self._has_penalties else None
        engine().sf_sample(
            float_buffer(logits),
            logits.size,
            self._settings,
            window,
            0 if window is None else len(recent),
            index,
            self.mu,
            self._token,
        )
        return self._token.value

    def do_candidates_suffice(self, most_recent: int) -> bool:
        """Whether they give the same token as logits, with up to so many recent tokens."""
        engine().sf_candidates_suffice(self._settings, most_recent, suffice := c_int32())
        return bool(suffice)

    def draw(self, recent: Sequence[int], index: int) -> Draw:
        """As `sample`, for `sample_candidates`. It is valid until the next."""
        draw = self._draw
        draw.index = index
        if self._has_penalties:
            draw.recent, draw.recent_count = (c_int32 * len(recent))(*recent), len(recent)
        return draw


def sample_candidates(
    candidates: Candidates, draws: Sequence[Draw], rows: Sequence[int] | None = None
) -> list[int]:
    """A token for each draw, from its own row of candidates: by default, the first rows."""
    if rows is not None:
        whole = memoryview(candidates).cast("B")
        chosen = b"".join(whole[row * _ROW_BYTES : (row + 1) * _ROW_BYTES] for row in rows)
        candidates = (abi.Candidate * (len(rows) * _ROW_LENGTH)).from_buffer_copy(chosen)
    tokens = (c_int32 * len(draws))()
    engine().sf_sample_candidates(candidates, (Draw * len(draws))(*draws), len(draws), tokens)
    return tokens[:]
