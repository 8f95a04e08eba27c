"""Checks texts to embed, and makes their call."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surefoot import errors
from surefoot.model.calls import Call, with_adapters
from surefoot.model.events import Event, Measured
from surefoot.model.loading import LoadedModel
from surefoot.model.requests import CallSettings, EmbedRequest
from surefoot.model.sampling import token_array
from surefoot.model.windows import adjacent_windows
from surefoot.native.context import Context
from surefoot.native.handles import Floats
from surefoot.scheduler.cache.sequence import common_prefix
from surefoot.scheduler.embedding_job import EmbeddingJob
from surefoot.scheduler.heads import Classifier, Pooling
from surefoot.scheduler.request import TokenArray
from surefoot.text.embedding_prompts import prompt_named
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.warn import warn


def embedding_call(model: LoadedModel, settings: CallSettings, request: EmbedRequest) -> Call:
    context, truncate = model.context, request.truncate
    gives_scores = model.pooling == Pooling.RANK
    pooling, head = model.pooling, model.projection
    if gives_scores:
        classifier = classifier_of(model)
        pooling, head = classifier.pooling, classifier.head
    prompt = (
        "" if request.prompt_name is None else prompt_named(model.metadata, request.prompt_name)
    )
    inputs = [_tokens(model, settings, _prompted(prompt, each)) for each in request.inputs]
    if gives_scores and truncate is None:
        # It may be a query and a document, and only the first window would hold the query.
        refuse_long_inputs(map(len, inputs), context, "use rank(), or pass truncate=True")
    check_long_inputs(list(map(len, inputs)), context, truncate=truncate)
    limit, is_indivisible = context.context_length, not context.is_causal
    opening = _opening(model, settings, prompt)
    texts = [_Text(each, model.tokenizer, opening, limit, is_cut=bool(truncate)) for each in inputs]

    def jobs() -> Iterator[EmbeddingJob]:
        for text in texts:
            for index, window in enumerate(text.windows):
                deliver = functools.partial(text.results.__setitem__, index)
                tokens = text.framed(window)
                yield EmbeddingJob(
                    tokens, pooling, deliver, is_indivisible=is_indivisible, head=head
                )

    def result() -> list[Event]:
        vectors = [text.embedding() for text in texts]
        for vector in vectors if request.normalize and not gives_scores else ():
            length = np.linalg.norm(vector, axis=-1, keepdims=True)
            vector /= np.where(length > 0, length, 1)
        return [Measured(vectors, sum(text.length for text in texts))]

    adapters = model.adapters.set_for(request.lora)
    return Call(model.scheduler, with_adapters(jobs(), adapters), result)


class _Text:
    """An input and its windows. Each window gets the input's CLS or BOS, its prompt and its
    closing SEP or EOS, since the model has never seen a text without them."""

    def __init__(
        self,
        tokens: TokenArray,
        tokenizer: Tokenizer,
        opening: list[int],
        limit: int,
        *,
        is_cut: bool,
    ) -> None:
        # A prompt's last space may have joined the text's first word.
        opens = common_prefix(opening, tokens[: len(opening)].tolist())
        closes = tokenizer.adds_eos and len(tokens) > opens and tokens[-1] == tokenizer.eos
        self._start, self._end = opening[:opens], [tokenizer.eos] * int(closes)
        frame = len(self._start) + len(self._end)
        room = max(limit - frame, 1)
        self._body = tokens[len(self._start) : len(tokens) - len(self._end)]
        if is_cut:
            self._body = self._body[:room]
        self.length = frame + len(self._body)
        self.windows = adjacent_windows(len(self._body), room)
        self.results: dict[int, Floats] = {}  # By window.

    def framed(self, window: slice) -> list[int]:
        return [*self._start, *self._body[window].tolist(), *self._end]

    def embedding(self) -> NDArray[np.float64]:
        results = [self.results[index] for index in range(len(self.windows))]
        if len(results) == 1:
            return results[0].astype(np.float64)
        if results[0].ndim == 1:
            lengths = [window.stop - window.start for window in self.windows]
            return np.asarray(np.average(np.array(results, np.float64), 0, lengths))
        # Without pooling there is a row for each of the input's tokens, so the added ones go.
        start, end = len(self._start), len(self._end)
        bodies = [rows[start : len(rows) - end] for rows in results]
        closing = results[-1][len(results[-1]) - end :]
        return np.concatenate([results[0][:start], *bodies, closing], dtype=np.float64)


def classifier_of(model: LoadedModel) -> Classifier:
    if (classifier := model.classifier) is None:
        raise errors.UnsupportedFeatureError(
            "The model has no classifier (cls.output), so it is no reranker: choose one such as "
            "cross-encoder/ms-marco-MiniLM-L6-v2, or compare this model's embeddings"
        )
    if not (classifier.has_pooler or classifier.is_language_model):
        raise errors.UnsupportedModelError(
            "The file lacks the pooler that its classifier was trained with, as llama.cpp's "
            "converter drops it, so its scores would be wrong: load the original safetensors"
        )
    return classifier


def check_long_inputs(lengths: list[int], context: Context, *, truncate: bool | None) -> None:
    """Without `truncate`, they are read in windows, which needs no word."""
    if truncate is None:
        return
    if not truncate:
        refuse_long_inputs(lengths, context, "shorten the input, or leave truncate out")
    elif long := [length for length in lengths if length > context.context_length]:
        warn(
            f"{len(long)} of {len(lengths)} inputs, of up to {max(long)} tokens, are cut to the "
            f"context of {context.context_length}: leave truncate out to read them whole",
            errors.TruncationWarning,
        )


def refuse_long_inputs(lengths: Iterable[int], context: Context, cures: str) -> None:
    limit = context.context_length
    if (longest := max(lengths, default=0)) > limit:
        if limit < context.trained_context_length:
            cures += ", or load the model with a larger n_ctx"
        raise errors.ContextOverflowError.of(longest, limit, cures)


def _opening(model: LoadedModel, settings: CallSettings, prompt: str) -> list[int]:
    tokens = token_array(model, settings, prompt, special=False, add_bos=False) if prompt else ()
    return [model.tokenizer.bos] * model.tokenizer.adds_bos + list(map(int, tokens))


def _prompted(prompt: str, input: Any) -> Any:
    if not prompt:
        return input
    if not isinstance(input, str | bytes):
        raise errors.InvalidArgumentError("With prompt_name, each input must be a text")
    return prompt + input if isinstance(input, str) else prompt.encode() + input


def _tokens(model: LoadedModel, settings: CallSettings, input: Any) -> TokenArray:
    if not isinstance(input, str | bytes):
        array = np.array(model.tokenizer.checked(input), np.intc)
    elif not len(array := token_array(model, settings, input, special=False)):
        array = np.array(model.tokenizer.tokenize_prompt(""), np.intc)
    if not len(array):
        raise errors.InvalidArgumentError("An input has no tokens")
    return array
