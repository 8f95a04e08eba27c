"""The body of `embed` and `create_embedding`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from surefoot.errors import InvalidArgumentError, StateError, TruncationWarning
from surefoot.generation.embedding import EmbeddingJob, Pooling
from surefoot.generation.job import Job
from surefoot.generation.request import check_length
from surefoot.generation.runner import Runner
from surefoot.llama_types import CreateEmbeddingResponse, Embedding
from surefoot.warn import warn

if TYPE_CHECKING:
    from surefoot.llama import Llama


class EmbeddingCall:
    """Checks every input before any is run."""

    def __init__(self, llm: "Llama", input: object, *, truncate: bool = True) -> None:
        if not llm.context_params.embeddings:
            raise StateError("Llama model must be created with embedding=True to call this method")
        self._runner: Runner = llm._runner
        self._model_path = llm.model_path
        self._is_single = isinstance(input, str | bytes)
        if not isinstance(input, Iterable):
            raise InvalidArgumentError(f"input must be a string or a list of them, not {input!r}")
        inputs = [_tokens(llm, each) for each in ([input] if self._is_single else input)]
        limit = llm.n_ctx()
        if truncate and (long := [len(tokens) for tokens in inputs if len(tokens) > limit]):
            warn(
                f"{len(long)} of {len(inputs)} inputs, of up to {max(long)} tokens, are cut to the "
                f"context of {limit}: split them, or load the model with a larger n_ctx",
                TruncationWarning,
            )
            kept_at_end = int(llm._model.tokenizer.adds_eos)
            for tokens in inputs:
                del tokens[limit - kept_at_end : len(tokens) - kept_at_end]
        for tokens in inputs:
            check_length(len(tokens), limit, advice="shorten the input")
        self.jobs = [EmbeddingJob(tokens, Pooling(llm.pooling_type())) for tokens in inputs]

    def run(self) -> "EmbeddingCall":
        self._runner.run_all(self.jobs, _raise_failure)
        return self

    def embeddings(self, *, normalize: bool, return_count: bool) -> Any:
        vectors = self._vectors(normalize=normalize)
        result = vectors[0] if self._is_single else vectors
        return (result, self._token_count()) if return_count else result

    def response(self, model: str | None) -> CreateEmbeddingResponse:
        data: list[Embedding] = [
            {"object": "embedding", "embedding": vector, "index": index}
            for index, vector in enumerate(self._vectors(normalize=False))
        ]
        count = self._token_count()
        return {
            "object": "list",
            "data": data,
            "model": model or self._model_path,
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }

    def _vectors(self, *, normalize: bool) -> list[Any]:
        vectors = []
        for job in self.jobs:
            vector = job.embedding.astype(np.float64)
            if normalize:
                length = np.linalg.norm(vector, axis=-1, keepdims=True)
                vector /= np.where(length > 0, length, 1)
            vectors.append(vector.tolist())
        return vectors

    def _token_count(self) -> int:
        return sum(job.request.length for job in self.jobs)


def _tokens(llm: "Llama", input: Any) -> list[int]:
    if not isinstance(input, str | bytes):
        return llm._model.tokenizer.checked(input)
    return llm.tokenize(input) or llm._model.tokenizer.tokenize_prompt("")


def _raise_failure(job: Job) -> None:
    if job.error is not None:
        raise job.error
