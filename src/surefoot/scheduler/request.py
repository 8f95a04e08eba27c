"""What to generate, as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import ContextOverflowError, InvalidArgumentError
from surefoot.grammar.grammar import Grammar
from surefoot.native.context import AdapterSet
from surefoot.native.handles import Floats
from surefoot.native.sampling import Sampling
from surefoot.scheduler.guide import GuideMaker
from surefoot.scheduler.logprobs import ScoredToken
from surefoot.scheduler.picture_rows import Spans, row_count, shown

TokenArray = NDArray[np.intc]
LogitsProcessor = Callable[[TokenArray, Floats], Floats]
StoppingCriteria = Callable[[TokenArray, Floats], bool]
# Given the prompt, as each token is chosen. Unlike a processor, it does not need the logits.
TokenObserver = Callable[[list[int]], None]


class LogitsProcessorList(list[LogitsProcessor]):
    """Applies each processor in turn."""

    def __call__(self, input_ids: TokenArray, scores: Floats) -> Floats:
        for processor in self:
            scores = processor(input_ids, scores)
        return scores


class StoppingCriteriaList(list[StoppingCriteria]):
    """Stops when any criterion says so. Each is asked every time, since some keep count."""

    def __call__(self, input_ids: TokenArray, logits: Floats) -> bool:
        verdicts = [criterion(input_ids, logits) for criterion in self]
        return any(verdicts)


class MinTokensLogitsProcessor:
    """Keeps a reply from ending before it has `min_tokens` tokens."""

    # Without a `prompt_length`, the first ids that it sees are the prompt.
    _prompt_length: int | None = None

    def __init__(
        self, min_tokens: int, token_eos: int | list[int], prompt_length: int | None = None
    ) -> None:
        self.min_tokens = min_tokens
        self.token_eos = token_eos
        self._prompt_length = prompt_length

    def __call__(self, input_ids: TokenArray, scores: Floats) -> Floats:
        start = self._prompt_length = self._prompt_length or len(input_ids)
        may_end = len(input_ids) >= start + self.min_tokens
        scores[[] if may_end else self.token_eos] = -np.inf
        return scores


@dataclass
class Request:
    """Everything else about a running request can be rebuilt from this, so a request survives the
    loss of its cache, and no callback is ever called twice for a token."""

    prompt: list[int]
    max_tokens: int  # Zero only evaluates the prompt.
    sampling: Sampling = field(default_factory=lambda: Sampling(seed=0))
    adapters: AdapterSet = field(default=(), kw_only=True)
    spans: Spans = field(default=(), kw_only=True)  # The prompt holds their negative ids.
    penalty_window: int = 64  # How many delivered tokens penalties count. Negative: all.
    end_tokens: frozenset[int] = frozenset()
    stop: tuple[str, ...] = ()  # With a guide, they count only in the content.
    turn_ends: tuple[str, ...] = ()  # Stop strings that count anywhere.
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    logits_processor: LogitsProcessor | None = None
    stopping_criteria: StoppingCriteria | None = None
    on_token: TokenObserver | None = None
    grammar: Grammar | None = None
    guide: GuideMaker | None = None
    shown_tokens: frozenset[int] = frozenset()  # Control tokens that the reply's text spells out.
    top_logprobs: int | None = None  # How many alternatives to score. None scores nothing.
    scores_prompt: bool = False
    # The prompt is still to be put after the default sequence's tokens, once its turn comes.
    appends: bool = False
    delivered: list[int] = field(default_factory=list)
    # How many of those `extend` has already moved into the prompt.
    absorbed: int = 0
    # These have an entry for each delivered token. After an interrupt, they can have one to spare.
    scored: list[ScoredToken] = field(default_factory=list)
    mirostat_mus: list[float] = field(default_factory=list)
    # From the prompt's second token on.
    scored_prompt: list[ScoredToken] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.delivered) - self.absorbed

    def tokens(self, start: int = 0, count: int | None = None) -> list[int]:
        """All that the next token follows, or `count` of them, from `start` on."""
        end = self.length if count is None else start + count
        first, last = (self.absorbed + max(0, at - len(self.prompt)) for at in (start, end))
        return self.prompt[start:end] + self.delivered[first:last]

    def input_ids(self) -> TokenArray:
        """`tokens`, for a caller's function."""
        return np.array(shown(self.tokens(), self.spans) if self.spans else self.tokens(), np.intc)

    def text_tokens(self, start: int = 0) -> list[int]:
        """Without pictures' rows, for what guesses."""
        tokens = self.tokens(start)
        return [token for token in tokens if token >= 0] if self.spans else tokens

    def extend(self, tokens: list[int]) -> None:
        """Puts the caller's own tokens after those delivered so far."""
        self.prompt = self.tokens() + tokens
        self.absorbed = len(self.delivered)


def check_length(
    length: int,
    context_length: int,
    *,
    spare: int = 0,
    advice: str = "shorten the prompt",
    spans: Spans = (),
) -> None:
    if length == 0:
        raise InvalidArgumentError("The prompt has no tokens")
    if length + spare > context_length:
        cure = f"{advice}, or load the model with a larger n_ctx"
        if spans:
            cure += f" or a smaller image_max_tokens. Its pictures take {row_count(spans)} tokens"
        raise ContextOverflowError.of(length, context_length, cure)
