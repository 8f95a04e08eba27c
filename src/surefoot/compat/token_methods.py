"""The part of `Llama` that works a token at a time, on the default sequence."""

import abc
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from surefoot.compat import requests
from surefoot.compat.binding import given
from surefoot.compat.keywords import Criteria, Processors
from surefoot.llama_grammar import LlamaGrammar
from surefoot.model.model import Model
from surefoot.model.requests import CallSettings
from surefoot.native.handles import Floats
from surefoot.scheduler.cache.sequence import common_prefix
from surefoot.scheduler.logprobs import log_softmax
from surefoot.scheduler.request import TokenArray
from surefoot.scheduler.runner import TokenStream
from surefoot.util.checks import whole_number


class TokenMethods:
    """It is no `abc.ABC`, whose metaclass could clash with that of a subclass of `Llama`."""

    @property
    @abc.abstractmethod
    def core_model(self) -> Model: ...

    @abc.abstractmethod
    def call_settings(self) -> CallSettings: ...

    def generate(
        self,
        tokens: Iterable[int],
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        temp: float | None = None,
        repeat_penalty: float | None = None,
        reset: bool = True,
        frequency_penalty: float | None = None,
        presence_penalty: float | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int | None = None,
        mirostat_tau: float | None = None,
        mirostat_eta: float | None = None,
        penalize_nl: bool = True,
        logits_processor: Processors = None,
        stopping_criteria: Criteria = None,
        grammar: LlamaGrammar | None = None,
    ) -> TokenStream:
        """Yields the ids that follow `tokens`, past end tokens too. `send(ids)` inserts more.

        Without `reset`, `tokens` carry on from those already evaluated.
        """
        request = requests.sampling_request(self.core_model, given(locals()))
        return self.core_model.generate(tokens, request, self.call_settings(), appends=not reset)

    def sample(
        self,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        temp: float | None = None,
        repeat_penalty: float | None = None,
        frequency_penalty: float | None = None,
        presence_penalty: float | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int | None = None,
        mirostat_eta: float | None = None,
        mirostat_tau: float | None = None,
        penalize_nl: bool = True,
        logits_processor: Processors = None,
        grammar: LlamaGrammar | None = None,
        idx: int | None = None,
    ) -> int:
        """Chooses a token to follow those evaluated, or to follow the one at `idx`."""
        request = requests.sampling_request(self.core_model, given(locals()))
        index = None if idx is None else whole_number("idx", idx, -(2**31))
        return self.core_model.sample(request, self.call_settings(), index)

    def eval(self, tokens: Iterable[int]) -> None:
        """Evaluates tokens after those already evaluated. Their logits are then in `scores`."""
        self.core_model.runner.evaluate(self.core_model.tokenizer.checked(tokens))

    def reset(self) -> None:
        """Forgets the evaluated tokens, and the earlier replies that guesses come from."""
        self.n_tokens = 0

    @property
    def n_tokens(self) -> int:
        """How many tokens are evaluated. Lower it to rewind."""
        return len(self.core_model.scheduler.default.tokens)

    @n_tokens.setter
    def n_tokens(self, count: int) -> None:
        length = whole_number("n_tokens", count, 0, self.n_tokens if count else 0)
        self.core_model.scheduler.truncate_default(length)

    @property
    def eval_tokens(self) -> list[int]:
        return self.core_model.scheduler.default.shown_tokens()

    @property
    def input_ids(self) -> TokenArray:
        return np.array(self.eval_tokens, np.intc)

    @property
    def scores(self) -> Floats:
        """Logits, `[n_tokens, n_vocab]`. Without `logits_all`, only the last are kept."""
        return self.core_model.runner.default_with_logits().scores()

    _input_ids = input_ids
    _scores = scores

    @property
    def eval_logits(self) -> list[list[float]]:
        """Those that are kept: the last token's, or with `logits_all` every token's."""
        logits: list[list[float]] = (
            self.core_model.runner.default_with_logits().known_logits().tolist()
        )
        return logits

    @staticmethod
    def logits_to_logprobs(logits: ArrayLike, axis: int = -1) -> Floats:
        return log_softmax(np.asarray(logits, np.float32), axis)

    @staticmethod
    def longest_token_prefix(a: Sequence[int], b: Sequence[int]) -> int:
        return common_prefix(a, b)
