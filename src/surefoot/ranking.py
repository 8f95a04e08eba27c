"""The body of `rank`."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from surefoot.embeddings import classifier_of, report_long_inputs, run_embedding_jobs
from surefoot.errors import (
    ContextOverflowError,
    InvalidArgumentError,
    ModelFileError,
    UnsupportedFeatureError,
)
from surefoot.generation.embedding import EmbeddingJob
from surefoot.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from surefoot.llama import Llama

_TEMPLATE_KEY = "tokenizer.chat_template.rerank"
_SLOT = re.compile(r"\{(query|document)\}")


class RankCall:
    """Checks every document before any is run."""

    def __init__(
        self, llm: "Llama", query: object, documents: object, *, truncate: bool = True
    ) -> None:
        self._runner = llm._runner
        self._classifier = classifier_of(llm)
        if (labels := self._classifier.label_count) > 2:
            raise UnsupportedFeatureError(
                f"The model is a classifier with {labels} labels, so it has no one score: load it "
                "with embedding=True and pooling_type=4, and call embed()"
            )
        if not isinstance(query, str | bytes):
            raise InvalidArgumentError(f"query must be a string, not {query!r}")
        if isinstance(documents, str | bytes) or not isinstance(documents, Iterable):
            raise InvalidArgumentError(
                f"documents must be a list of strings, not a {type(documents).__name__}"
            )
        texts = list(documents)
        if wrong := [text for text in texts if not isinstance(text, str | bytes)]:
            raise InvalidArgumentError(f"Each of documents must be a string, not {wrong[0]!r}")

        context = self._runner.scheduler.context
        pairs = _Pairs(llm._model.tokenizer, llm._model.metadata.get(_TEMPLATE_KEY), query)
        inputs = [pairs.whole(text) for text in texts]
        report_long_inputs([len(tokens) for tokens, _ in inputs], context, truncate=truncate)
        self.jobs = []
        for text, (tokens, second_segment) in zip(texts, inputs, strict=True):
            if len(tokens) > context.context_length:
                tokens, second_segment = pairs.cut(text, context.context_length)
            job = EmbeddingJob(tokens, self._classifier, is_indivisible=not context.is_causal)
            job.second_segment = second_segment if self._classifier.has_token_types else None
            self.jobs.append(job)

    def run(self) -> "RankCall":
        run_embedding_jobs(self._runner, self.jobs)
        return self

    def scores(self, *, return_count: bool) -> Any:
        scores = [self._classifier.relevance(job.embedding) for job in self.jobs]
        return (scores, sum(job.request.length for job in self.jobs)) if return_count else scores


class _Pairs:
    """Joins a query to each document: in the file's template, or else as BERT does. A pair is its
    tokens, and where those of the second type start. Neither text can spell a control token."""

    def __init__(self, tokenizer: Tokenizer, template: str | None, query: str | bytes) -> None:
        self._tokenizer = tokenizer
        self._query = query
        self._query_tokens = self._plain(query)
        # Fixed text and the names of slots, by turns.
        self._template = _SLOT.split(template) if template else []
        if not template:
            start, end = [tokenizer.bos] * tokenizer.adds_bos, [tokenizer.eos] * tokenizer.adds_eos
            self._slots, self._frame = ["query", "document"], [start, tokenizer.pair_separator, end]
            return
        self._slots = self._template[1::2]
        if sorted(self._slots) != ["document", "query"]:
            raise ModelFileError(
                f"'{_TEMPLATE_KEY}' must hold {{query}} and {{document}} once each"
            )
        self._frame = [
            tokenizer.tokenize(text, add_bos=False, special=True) for text in self._template[::2]
        ]

    def whole(self, document: str | bytes) -> tuple[list[int], int | None]:
        if not self._template:
            return self._joined(self._query_tokens, self._plain(document))
        # As one text, since a token can span the edge of a slot.
        values = {"query": self._query, "document": document}
        text, literal = b"", set[int]()
        for index, part in enumerate(self._template):
            value = values[part] if index % 2 else part
            data = value if isinstance(value, bytes) else _encoded(value)
            literal.update(range(len(text), len(text) + len(data)) if index % 2 else ())
            text += data
        return self._tokenizer.tokenize(text, add_bos=False, special=True, literal=literal), None

    def cut(self, document: str | bytes, limit: int) -> tuple[list[int], int | None]:
        """The longer of the two texts loses its end first."""
        if (room := limit - sum(map(len, self._frame))) < 2:
            raise ContextOverflowError(
                f"The model's template leaves no room in a context of {limit}: raise n_ctx"
            )
        query, tokens = self._query_tokens, self._plain(document)
        half = (room + (len(query) > len(tokens))) // 2
        query = query[: max(half, room - len(tokens))]
        return self._joined(query, tokens[: room - len(query)])

    def _joined(self, query: list[int], document: list[int]) -> tuple[list[int], int | None]:
        first, second = (query if slot == "query" else document for slot in self._slots)
        start, middle, end = self._frame
        if not (tokens := list(chain(start, first, middle, second, end))):
            raise InvalidArgumentError("The query and a document have no tokens")
        return tokens, None if self._template else len(start) + len(first) + len(middle)

    def _plain(self, text: str | bytes) -> list[int]:
        return self._tokenizer.tokenize(text, add_bos=False, special=False)


def _encoded(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"The text is not valid Unicode: {error}") from None
