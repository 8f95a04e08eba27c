"""llama-server's routes."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from fastapi import APIRouter, Response
from pydantic import ValidationError

from surefoot.model.requests import EmbedRequest
from surefoot.server.protocols.bodies import Body, Json, refusal_of
from surefoot.server.protocols.llama_server import bodies, replies
from surefoot.server.protocols.llama_server.errors import error_body
from surefoot.server.protocols.llama_server.properties import properties
from surefoot.server.protocols.openai import bodies as openai_bodies
from surefoot.server.protocols.openai import generation, retrieval
from surefoot.server.protocols.openai import routes as openai
from surefoot.server.protocols.streaming import CurrentService, Framing, Streamed, json_response
from surefoot.server.service import Service
from surefoot.server.tasks import Detokenize, Encode, RenderPrompt

_EVENTS = Framing("text/event-stream", "data: %s\n\n", error_body, ping=": ping\n\n")
_LARGEST_INT16 = 32760  # What `embd_normalize: 0` scales a vector's largest value to.

_BodyT = TypeVar("_BodyT", bound=Body)

router = APIRouter(tags=["llama-server"])


@router.post("/completion")
async def complete(service: CurrentService, body: bodies.CompletionBody) -> Response:
    return await _generate(service, body)


@router.post("/infill")
async def infill(service: CurrentService, body: bodies.InfillBody) -> Response:
    return await _generate(service, body)


@router.post("/tokenize")
async def tokenize(service: CurrentService, body: bodies.TokenizeBody) -> Response:
    task = Encode(body.content, body.add_special, body.parse_special, body.with_pieces)
    tokens, pieces = await openai.answer(service, body, task)
    if not body.with_pieces:
        return json_response({"tokens": tokens.tolist()})
    pairs = zip(tokens.tolist(), map(_text_or_bytes, pieces), strict=True)
    return json_response({"tokens": [{"id": id, "piece": piece} for id, piece in pairs]})


@router.post("/detokenize")
async def detokenize(service: CurrentService, body: bodies.DetokenizeBody) -> Response:
    task = Detokenize(body.tokens, special=True)
    return json_response({"content": await openai.answer(service, body, task)})


@router.post("/apply-template")
async def apply_template(service: CurrentService, body: openai_bodies.ChatBody) -> Response:
    entry = await service.find(body.model)
    task = RenderPrompt(generation.chat_request(entry, body, {}))
    return json_response({"prompt": await service.pool.answer(entry, task, body.keep_alive)})


@router.get("/props")
async def props(service: CurrentService, model: str | None = None) -> Response:
    return json_response(await properties(service.pool, await service.find(model)))


@router.post("/embedding")
async def embed(service: CurrentService, body: bodies.EmbeddingBody) -> Response:
    values, _ = await openai.answer(service, body, EmbedRequest(body.content, lora=body.lora))
    vectors = np.asarray(values, np.float64)
    if (order := body.embd_normalize) >= 0:
        lengths = np.linalg.norm(vectors, order or np.inf, axis=1, keepdims=True)
        vectors *= (1 if order else _LARGEST_INT16) / np.where(lengths > 0, lengths, 1)
    rows = vectors.astype(np.float32).tolist()
    return json_response([{"index": at, "embedding": [row]} for at, row in enumerate(rows)])


@router.post("/rerank")
@router.post("/reranking", include_in_schema=False)
@router.post("/v1/reranking", include_in_schema=False)
async def rerank(service: CurrentService, body: bodies.RerankBody) -> Response:
    answer = await retrieval.rerank(service.pool, await service.find(body.model), body)
    if not body.has_texts:
        return json_response(answer)
    scores = [{"index": r["index"], "score": r["relevance_score"]} for r in answer["results"]]
    for each in scores if body.return_text else ():
        each["text"] = body.documents[each["index"]]
    return json_response(scores)


# These two paths are both llama-server's own, and OpenAI's without /v1, whose clients name a model.


@router.post("/completions", include_in_schema=False)
async def complete_either(service: CurrentService, body: Json) -> Response:
    if "model" in body and "n_predict" not in body:
        return await openai.complete(service, _read(openai_bodies.CompletionBody, body))
    return await complete(service, _read(bodies.CompletionBody, body))


@router.post("/embeddings", include_in_schema=False)
async def embed_either(service: CurrentService, body: Json) -> Response:
    if "model" in body and "content" not in body:
        return await openai.embeddings(service, _read(openai_bodies.EmbeddingBody, body))
    return await embed(service, _read(bodies.EmbeddingBody, body))


def _read(kind: type[_BodyT], body: Json) -> _BodyT:
    try:
        return kind.model_validate(body)
    except ValidationError as error:
        raise refusal_of(error.errors()) from None


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


async def _generate(service: Service, body: bodies.CompletionBody | bodies.InfillBody) -> Response:
    entry = await service.find(body.model)
    if not body.stream:
        return json_response(await replies.whole(service.pool, entry, body))
    framing = replace(_EVENTS, ping="") if service.settings.disable_ping_events else _EVENTS
    return Streamed(replies.stream(service.pool, entry, body), framing)
