"""Embeddings as llama-cpp-python gives them."""

from collections.abc import Iterable
from typing import Any, cast

from surefoot.compat.facade import Facade
from surefoot.errors import InvalidArgumentError, StateError
from surefoot.llama_types import CreateEmbeddingResponse
from surefoot.model.adapter_choice import LoraChoice
from surefoot.model.calls import Call
from surefoot.model.events import Measured
from surefoot.model.requests import EmbedRequest
from surefoot.shapes.responses import embedding_response


def call(
    llm: Facade,
    input: Any,
    truncate: bool | None = None,
    normalize: bool = False,
    lora: LoraChoice | None = None,
    prompt_name: str | None = None,
) -> Call:
    if not llm.context_params.embeddings:
        raise StateError("Llama model must be created with embedding=True to call this method")
    if not isinstance(input, Iterable):
        raise InvalidArgumentError(f"input must be a string or a list of them, not {input!r}")
    inputs = [input] if isinstance(input, str | bytes) else input
    return llm.core_model.embed(
        EmbedRequest(inputs, truncate, normalize, lora, prompt_name), llm.call_settings()
    )


def as_lists(measured: Measured, input: object, return_count: bool) -> Any:
    vectors = [vector.tolist() for vector in measured.values]
    result = vectors[0] if isinstance(input, str | bytes) else vectors
    return (result, measured.token_count) if return_count else result


def as_response(measured: Measured, model: str) -> CreateEmbeddingResponse:
    vectors = (vector.tolist() for vector in measured.values)
    return cast(CreateEmbeddingResponse, embedding_response(vectors, model, measured.token_count))
