"""Chooses a request's next token from the model's logits."""

from functools import cached_property

import numpy as np

from surefoot.errors import InvalidArgumentError
from surefoot.grammar.matching import Constraints, Matcher
from surefoot.native.handles import Floats
from surefoot.native.sampling import Draw, Sampler
from surefoot.scheduler.guide import Guide
from surefoot.scheduler.request import Request


class TokenSampler:
    """Applies, in order: the bias, the model's bans, the processors, the grammar, the sampler."""

    def __init__(
        self,
        request: Request,
        constraints: Constraints,
        guide: Guide | None = None,
        *,
        is_grammar_new: bool = False,
    ) -> None:
        """A new grammar starts at the next token, not at the first that was delivered."""
        self._request, self._guide = request, guide
        self._suppressed = constraints.suppressed
        self._sampler = Sampler(request.sampling)
        self._matcher: Matcher | None = None
        if request.grammar is not None:
            matched = [] if is_grammar_new else request.delivered
            self._matcher = constraints.matcher(request.grammar, request.end_tokens, matched)

    @property
    def is_complete(self) -> bool:
        """Whether the grammar allows nothing more."""
        return self._matcher is not None and self._matcher.is_complete

    @property
    def matcher(self) -> Matcher | None:
        """That which holds the next token."""
        return self._matcher or (self._guide.matcher if self._guide else None)

    @property
    def do_candidates_suffice(self) -> bool:
        """Whether a `draw` from the likeliest tokens gives what `choose` would."""
        return self._do_settings_allow_candidates and self.matcher is None

    def draw(self) -> Draw:
        return self._sampler.draw(self._recent(), len(self._request.delivered))

    def choose(self, logits: Floats) -> int:
        if is_processed := self._is_processed:
            logits = self._process(logits.copy())
        if matcher := self.matcher:
            logits = matcher.masked(logits)
        return self._sample(_with_forced_tokens(logits) if is_processed else logits)

    def accept(self, token: int) -> None:
        if self._matcher is not None:
            self._matcher.accept(token)

    @cached_property
    def _do_settings_allow_candidates(self) -> bool:
        request, window = self._request, self._request.penalty_window
        most_recent = request.max_tokens if window < 0 else min(window, request.max_tokens)
        return not self._is_processed and self._sampler.do_candidates_suffice(most_recent)

    @property
    def _is_processed(self) -> bool:
        request = self._request
        return bool(request.logit_bias or self._suppressed) or request.logits_processor is not None

    def _recent(self) -> list[int]:
        delivered, window = self._request.delivered, self._request.penalty_window
        return delivered[0 if window < 0 else max(0, len(delivered) - window) :]

    def _sample(self, logits: Floats) -> int:
        request, mus = self._request, self._request.mirostat_mus
        count = len(request.delivered)
        if 0 < count <= len(mus):
            self._sampler.mu.value = mus[count - 1]
        token = self._sampler.sample(logits, self._recent(), count)
        if request.sampling.mirostat_mode:
            mus[count:] = [self._sampler.mu.value]
        return token

    def _process(self, logits: Floats) -> Floats:
        request = self._request
        for token, bias in request.logit_bias.items():
            logits[token] += bias
        logits[self._suppressed] = -np.inf
        if request.logits_processor is None:
            return logits
        result = request.logits_processor(request.input_ids(), logits)
        processed = np.array(result, np.float32).reshape(-1)
        if processed.size != logits.size:
            raise InvalidArgumentError(
                f"A logits processor must return {logits.size} scores, not {processed.size}"
            )
        return processed


def _with_forced_tokens(logits: Floats) -> Floats:
    """Infinity bans every other token. A NaN is the maximum, so the sampler still finds it."""
    if logits.max() != np.inf:
        return logits
    return np.where(logits == np.inf, 0, -np.inf).astype(np.float32)
