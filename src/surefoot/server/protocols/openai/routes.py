"""OpenAI's routes."""

import asyncio
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response

from surefoot.server.protocols.bodies import LoadingBody
from surefoot.server.protocols.openai import bodies, generation, models, retrieval
from surefoot.server.protocols.openai.errors import error_body
from surefoot.server.protocols.streaming import CurrentService, Framing, Streamed, json_response
from surefoot.server.service import Service
from surefoot.server.tasks import Detokenize, Task, Tokenize

_EVENTS = Framing("text/event-stream", "data: %s\n\n", error_body, "data: [DONE]\n\n", ": ping\n\n")
_COPILOT = "copilot-codex"

router = APIRouter(tags=["OpenAI"])


@router.get("/v1/models")
@router.get("/v1/models/", include_in_schema=False)
async def list_models(service: CurrentService) -> Response:
    entries = await asyncio.to_thread(service.catalog.entries)
    return json_response(await asyncio.to_thread(models.listing, service.pool, entries))


@router.get("/v1/models/{name:path}")
async def get_model(service: CurrentService, name: str) -> Response:
    entry = await service.find(name)
    return json_response(await asyncio.to_thread(models.described, service.pool, entry))


@router.post("/v1/chat/completions")
async def chat(service: CurrentService, body: bodies.ChatBody) -> Response:
    return await _generate(service, body)


@router.post("/v1/completions")
async def complete(service: CurrentService, body: bodies.CompletionBody) -> Response:
    return await _generate(service, body)


@router.post(f"/v1/engines/{_COPILOT}/completions", include_in_schema=False)
async def complete_for_copilot(service: CurrentService, body: bodies.CompletionBody) -> Response:
    body.model = _COPILOT if await asyncio.to_thread(service.catalog.lookup, _COPILOT) else None
    return await _generate(service, body)


@router.post("/v1/embeddings")
async def embeddings(service: CurrentService, body: bodies.EmbeddingBody) -> Response:
    entry = await service.find(body.model)
    return json_response(await retrieval.embeddings(service.pool, entry, body))


@router.post("/v1/rerank")
async def rerank(service: CurrentService, body: bodies.RerankBody) -> Response:
    entry = await service.find(body.model)
    return json_response(await retrieval.rerank(service.pool, entry, body))


@router.post("/extras/tokenize")
async def tokenize(service: CurrentService, body: bodies.TokenizeBody) -> Response:
    tokens = await answer(service, body, Tokenize(body.input))
    return json_response({"tokens": tokens.tolist()})


@router.post("/extras/tokenize/count")
async def count_tokens(service: CurrentService, body: bodies.TokenizeBody) -> Response:
    task = Tokenize(body.input, only_counts=True)
    return json_response({"count": await answer(service, body, task)})


@router.post("/extras/detokenize")
async def detokenize(service: CurrentService, body: bodies.DetokenizeBody) -> Response:
    text = await answer(service, body, Detokenize(body.tokens))
    return json_response({"text": text})


async def answer(service: Service, body: LoadingBody, task: Task) -> Any:
    return await service.pool.answer(await service.find(body.model), task, body.keep_alive)


async def _generate(service: Service, body: bodies.ChatBody | bodies.CompletionBody) -> Response:
    entry = await service.find(body.model)
    if not body.stream:
        return json_response(await generation.whole(service.pool, entry, body, tells_cached=True))
    framing = replace(_EVENTS, ping="") if service.settings.disable_ping_events else _EVENTS
    return Streamed(generation.chunks(service.pool, entry, body), framing)
