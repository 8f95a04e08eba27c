"""What a call gives, in no protocol's shape.

A reply is a `Start`, any number of deltas and `Logprobs`, and a `Finish`.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from surefoot.chat.parsing.deltas import Delta


@dataclass(frozen=True)
class Start:
    """The prompt has been evaluated."""

    has_logprobs: bool


class TokenLogprob(NamedTuple):
    piece: bytes
    logprob: float | None  # A prompt's first token has none.
    top: list[tuple[bytes, float]]  # The likeliest at its place, in falling order.
    offset: int  # In characters. A completion's count from the start of its prompt.
    ids: tuple[int, ...] = ()  # Its own, and then those of `top`.


@dataclass(frozen=True)
class Logprobs:
    """Of the tokens that begin in the text that follows."""

    tokens: list[TokenLogprob]


@dataclass(frozen=True)
class Finish:
    reason: Literal["stop", "length", "tool_calls"]
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0  # Of the prompt's, those that were not evaluated for this reply.
    reasoning_tokens: int = 0  # Of the reply's, those within its thoughts.
    stop_string: str | None = None  # The caller's own, if one ended it.


class Measured(NamedTuple):
    """The one event of a call that embeds or ranks."""

    values: Any  # A vector or a score for each input.
    token_count: int


Event = Start | Delta | Logprobs | Finish | Measured
