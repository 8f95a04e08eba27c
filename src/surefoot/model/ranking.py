"""Checks a query and its documents, and makes the call that scores them."""

import functools
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, product

import numpy as np

from surefoot import errors
from surefoot.model.calls import Call, with_adapters
from surefoot.model.embeddings import check_long_inputs, classifier_of
from surefoot.model.events import Event, Measured
from surefoot.model.loading import LoadedModel
from surefoot.model.requests import RankRequest
from surefoot.model.windows import overlapping_windows
from surefoot.native.handles import Floats
from surefoot.scheduler.embedding_job import EmbeddingJob
from surefoot.scheduler.request import TokenArray
from surefoot.text.tokenizer import Tokenizer

_TEMPLATE_KEY = "tokenizer.chat_template.rerank"
_SLOT = re.compile(r"\{(query|document)\}")

# A query stays whole while it leaves this share of a pair to the document.
_DOCUMENTS_SHARE = 0.25
# Each window of a query is read with each of every document's, so the work grows as their product.
_MOST_PAIRS_OF_A_DIVIDED_QUERY = 1024

# Tokens, and where those of the second type start.
_Pair = tuple[list[int], int | None]
_Windows = tuple[list[slice], list[slice]]  # The query's, and a document's.


def ranking_call(
    model: LoadedModel, request: RankRequest, *, as_probabilities: bool = False
) -> Call:
    context, classifier = model.context, classifier_of(model)
    if (labels := classifier.label_count) > 2:
        raise errors.UnsupportedFeatureError(
            f"The model is a classifier with {labels} labels, so it has no one score: load it "
            "with embedding=True and pooling_type=4, and call embed()"
        )
    texts, longest = _checked_documents(request), request.longest_document
    template = model.metadata.get(_TEMPLATE_KEY)
    pairs = _Pairs(model.tokenizer, template, request.query, context.context_length)
    documents = [pairs.plain(text)[:longest] for text in texts]
    check_long_inputs(list(map(pairs.length, documents)), context, truncate=request.truncate)
    divide = pairs.cut if request.truncate else pairs.windows
    _check_work((divide(len(each)) for each in documents), pairs)
    best, token_count, is_indivisible = [-math.inf] * len(texts), 0, not context.is_causal

    def keep_best(index: int, scores: Floats) -> None:
        best[index] = max(best[index], classifier.relevance(scores))

    def jobs() -> Iterator[EmbeddingJob]:
        nonlocal token_count
        for index, document in enumerate(documents):
            deliver = functools.partial(keep_best, index)
            text = None if len(document) == longest else texts[index]
            for tokens, second_segment in pairs.of(text, document, divide(len(document))):
                job = EmbeddingJob(
                    tokens,
                    classifier.pooling,
                    deliver,
                    is_indivisible=is_indivisible,
                    head=classifier.head,
                )
                job.second_segment = second_segment if classifier.has_token_types else None
                token_count += len(tokens)
                yield job

    def result() -> list[Event]:
        gives_logits = not (classifier.is_language_model and labels > 1)
        scores = list(map(_logistic, best)) if as_probabilities and gives_logits else best
        return [Measured(scores, token_count)]

    adapters = model.adapters.set_for(request.lora)
    return Call(model.scheduler, with_adapters(jobs(), adapters), result)


def _logistic(logit: float) -> float:
    return math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit)))


def _checked_documents(request: RankRequest) -> list[str | bytes]:
    documents: object = request.documents
    if not isinstance(request.query, str | bytes):
        raise errors.InvalidArgumentError(f"query must be a string, not {request.query!r}")
    if isinstance(documents, str | bytes) or not isinstance(documents, Iterable):
        raise errors.InvalidArgumentError(
            f"documents must be a list of strings, not a {type(documents).__name__}"
        )
    texts = list(documents)
    if wrong := [text for text in texts if not isinstance(text, str | bytes)]:
        raise errors.InvalidArgumentError(f"Each of documents must be a string, not {wrong[0]!r}")
    return texts


def _check_work(documents: Iterable[_Windows], pairs: "_Pairs") -> None:
    count = 0
    for of_query, of_document in documents:
        count += len(of_query) * len(of_document) * (len(of_query) > 1)
        if count > _MOST_PAIRS_OF_A_DIVIDED_QUERY:
            raise errors.ContextOverflowError(
                f"The query has {len(pairs.query_tokens)} tokens, so a context window of "
                f"{pairs.limit} would read it in over {_MOST_PAIRS_OF_A_DIVIDED_QUERY} pairs of "
                "windows: shorten the query, rank fewer documents, or set truncate to cut it"
            )


class _Pairs:
    """Joins a query to each document: in the file's template, or else as BERT does. Neither text
    can spell a control token."""

    def __init__(
        self, tokenizer: Tokenizer, template: str | None, query: str | bytes, limit: int
    ) -> None:
        self._tokenizer = tokenizer
        self._query = query
        self.query_tokens = self.plain(query)
        self.limit = limit
        # Fixed text and the names of slots, by turns.
        self._template = _SLOT.split(template) if template else []
        if template:
            self._slots = self._template[1::2]
            self._frame = [
                tokenizer.tokenize(text, add_bos=False, special=True)
                for text in self._template[::2]
            ]
        else:
            start, end = [tokenizer.bos] * tokenizer.adds_bos, [tokenizer.eos] * tokenizer.adds_eos
            self._slots, self._frame = ["query", "document"], [start, tokenizer.pair_separator, end]
        if sorted(self._slots) != ["document", "query"]:
            raise errors.ModelFileError(
                f"'{_TEMPLATE_KEY}' must hold {{query}} and {{document}} once each"
            )
        self._room = limit - sum(map(len, self._frame))  # For the two texts.
        if self._room < 2:
            raise errors.ContextOverflowError(
                f"The model's template leaves no room in a context of {limit}: raise n_ctx"
            )

    def plain(self, text: str | bytes) -> TokenArray:
        return np.fromiter(self._tokenizer.stream(text, add_bos=False, special=False), np.intc)

    def length(self, document: TokenArray) -> int:
        if not (length := self.limit - self._room + len(self.query_tokens) + len(document)):
            raise errors.InvalidArgumentError("The query and a document have no tokens")
        return length

    def windows(self, document: int) -> _Windows:
        """For a document of that many tokens."""
        query = len(self.query_tokens)
        least = min(document, math.ceil(self._room * _DOCUMENTS_SHARE))
        size = query if query + least <= self._room else self._share(document)
        return overlapping_windows(query, size), overlapping_windows(document, self._room - size)

    def cut(self, document: int) -> _Windows:
        size = self._share(document)
        return [slice(0, size)], [slice(0, min(document, self._room - size))]

    def of(
        self, text: str | bytes | None, tokens: TokenArray, windows: _Windows
    ) -> Iterator[_Pair]:
        """Of a document, whose `text` is None if it was cut."""
        fits = self._template and self.length(tokens) <= self.limit
        if fits and text is not None and len(whole := self._filled_in(text)) <= self.limit:
            yield whole, None
            return
        for of_query, of_document in product(*windows):
            yield self._joined(self.query_tokens[of_query].tolist(), tokens[of_document].tolist())

    def _share(self, document: int) -> int:
        """How many of the query's tokens a pair holds, if the longer text gives way first."""
        query = len(self.query_tokens)
        half = (self._room + (query > document)) // 2
        return min(query, max(half, self._room - document))

    def _filled_in(self, document: str | bytes) -> list[int]:
        """As one text, since a token can span the edge of a slot."""
        values = {"query": self._query, "document": document}
        text, literal = b"", set[int]()
        for index, part in enumerate(self._template):
            value = values[part] if index % 2 else part
            data = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
            literal.update(range(len(text), len(text) + len(data)) if index % 2 else ())
            text += data
        return self._tokenizer.tokenize(text, add_bos=False, special=True, literal=literal)

    def _joined(self, query: list[int], document: list[int]) -> _Pair:
        first, second = (query if slot == "query" else document for slot in self._slots)
        start, middle, end = self._frame
        tokens = list(chain(start, first, middle, second, end))
        return tokens, None if self._template else len(start) + len(first) + len(middle)
