"""Values for `Llama(draft_model=...)`. A smaller `Llama` is one too."""

import abc
from typing import Any

import numpy as np

from surefoot.scheduler.request import TokenArray
from surefoot.util.checks import whole_number

__all__ = ["LlamaDraftModel", "LlamaPromptLookupDecoding"]


class LlamaDraftModel(abc.ABC):
    @abc.abstractmethod
    def __call__(self, input_ids: TokenArray, /, **kwargs: Any) -> TokenArray:
        """Guesses at the tokens that follow. Wrong guesses cost time, and change nothing."""


class LlamaPromptLookupDecoding(LlamaDraftModel):
    """Guesses that the last few tokens go on as they did before, as when a reply quotes."""

    def __init__(self, max_ngram_size: int = 2, num_pred_tokens: int = 10) -> None:
        self.max_ngram_size = whole_number("max_ngram_size", max_ngram_size, 1)
        self.num_pred_tokens = whole_number("num_pred_tokens", num_pred_tokens, 0)

    def __call__(self, input_ids: TokenArray, /, **kwargs: Any) -> TokenArray:
        return self.find_candidate_pred_tokens(input_ids, self.max_ngram_size, self.num_pred_tokens)

    @staticmethod
    def find_candidate_pred_tokens(
        input_ids: TokenArray, max_ngram_size: int, num_pred_tokens: int
    ) -> TokenArray:
        """What follows the first place where the longest possible ending has stood before."""
        ids = np.asarray(input_ids, np.intc)
        followers, start = np.arange(1, len(ids)), len(ids)
        for back in range(1, min(max_ngram_size, len(ids) - 1) + 1):
            followers = followers[(followers >= back) & (ids[followers - back] == ids[-back])]
            if not len(followers):
                break
            start = followers[0]
        return ids[start : start + num_pred_tokens]
