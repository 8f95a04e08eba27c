"""The body of `embed` and `create_embedding`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from surefoot.errors import (
    ContextOverflowError,
    InvalidArgumentError,
    ModelWarning,
    StateError,
    TruncationWarning,
    UnsupportedFeatureError,
)
from surefoot.generation.classifier import Classifier
from surefoot.generation.embedding import EmbeddingJob, Pooling
from surefoot.generation.job import Job
from surefoot.generation.runner import Runner
from surefoot.llama_types import CreateEmbeddingResponse, Embedding
from surefoot.native.context import Context
from surefoot.text.tokenizer import Tokenizer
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
        self._gives_scores = llm.pooling_type() == Pooling.RANK
        pooling = classifier_of(llm) if self._gives_scores else Pooling(llm.pooling_type())
        inputs = [_tokens(llm, each) for each in ([input] if self._is_single else input)]
        context = self._runner.scheduler.context
        _fit(inputs, context, llm._model.tokenizer, truncate=truncate)
        self.jobs = [
            EmbeddingJob(tokens, pooling, is_indivisible=not context.is_causal) for tokens in inputs
        ]

    def run(self) -> "EmbeddingCall":
        run_embedding_jobs(self._runner, self.jobs)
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
            if normalize and not self._gives_scores:
                length = np.linalg.norm(vector, axis=-1, keepdims=True)
                vector /= np.where(length > 0, length, 1)
            vectors.append(vector.tolist())
        return vectors

    def _token_count(self) -> int:
        return sum(job.request.length for job in self.jobs)


def classifier_of(llm: "Llama") -> Classifier:
    if (classifier := llm._model.classifier) is None:
        raise UnsupportedFeatureError(
            "The model has no classifier (cls.output), so it is no reranker: choose one such as "
            "cross-encoder/ms-marco-MiniLM-L6-v2, or compare this model's embeddings"
        )
    if not (classifier.pooler or classifier.is_language_model):
        warn(
            "The file lacks the pooler that its classifier was trained with, as llama.cpp's "
            "converter drops it, so its scores are unreliable: load the original safetensors",
            ModelWarning,
        )
    return classifier


def run_embedding_jobs(runner: Runner, jobs: list[EmbeddingJob]) -> None:
    runner.run_all(jobs, _raise_failure)


def report_long_inputs(lengths: list[int], context: Context, *, truncate: bool) -> None:
    limit = context.context_length
    if not (long := [length for length in lengths if length > limit]):
        return
    advice = ", or load the model with a larger n_ctx" * (limit < context.trained_context_length)
    if not truncate:
        raise ContextOverflowError(
            f"Requested tokens ({max(long)}) exceed context window of {limit}: "
            f"shorten the input{advice}"
        )
    warn(
        f"{len(long)} of {len(lengths)} inputs, of up to {max(long)} tokens, are cut to the "
        f"context of {limit}: split them{advice}",
        TruncationWarning,
    )


def _tokens(llm: "Llama", input: Any) -> list[int]:
    if not isinstance(input, str | bytes):
        return llm._model.tokenizer.checked(input)
    return llm.tokenize(input) or llm._model.tokenizer.tokenize_prompt("")


def _fit(
    inputs: list[list[int]], context: Context, tokenizer: Tokenizer, *, truncate: bool
) -> None:
    """Cuts inputs in place. One that ends in EOS or SEP still does."""
    if not all(inputs):
        raise InvalidArgumentError("An input has no tokens")
    report_long_inputs([len(tokens) for tokens in inputs], context, truncate=truncate)
    limit = context.context_length
    for tokens in (tokens for tokens in inputs if len(tokens) > limit):
        kept_at_end = int(tokenizer.adds_eos and tokens[-1] == tokenizer.eos)
        del tokens[limit - kept_at_end : len(tokens) - kept_at_end]


def _raise_failure(job: Job) -> None:
    if job.error is not None:
        raise job.error
