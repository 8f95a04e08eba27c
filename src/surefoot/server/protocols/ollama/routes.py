"""Ollama's routes."""

import asyncio
from contextlib import aclosing

from fastapi import APIRouter, Request, Response

from surefoot.errors import ModelNotFoundError
from surefoot.model.requests import EmbedRequest
from surefoot.server.protocols.ollama import (
    bodies,
    descriptions,
    managing,
    pulling,
    replies,
    uploads,
)
from surefoot.server.protocols.ollama.errors import error_body
from surefoot.server.protocols.streaming import (
    Batches,
    CurrentService,
    Framing,
    Streamed,
    json_response,
)
from surefoot.server.protocols.vectors import shaped
from surefoot.server.refusals import RefusalError
from surefoot.server.service import Service
from surefoot.store.catalog import has_blob

# Apps choose features by it, so it is the release of Ollama whose fields these routes have.
_VERSION = "0.12.11"
_LINES = Framing("application/x-ndjson", "%s\n", error_body)

router = APIRouter(prefix="/api", tags=["Ollama"])


@router.post("/chat")
async def chat(service: CurrentService, body: bodies.ChatBody) -> Response:
    if body.truncate is None:
        body.truncate = service.settings.truncate
    return await _generate(service, body)


@router.post("/generate")
async def generate(service: CurrentService, body: bodies.GenerateBody) -> Response:
    return await _generate(service, body)


@router.post("/embed")
async def embed(service: CurrentService, body: bodies.EmbedBody) -> Response:
    entry = await service.find(body.model)
    tasks = [] if body.input in ([], [""]) else [EmbedRequest(body.input, body.truncate)]
    answer = {"model": body.model or entry.name, "embeddings": []}
    async with service.pool.running(entry, tasks, body.keep_alive) as run:
        for [(vectors, token_count)] in await run.results():
            vectors = shaped(vectors, body.dimensions, normalize=True)
            answer |= {"embeddings": vectors.tolist(), "prompt_eval_count": token_count}
    return json_response(answer | replies.durations(run))


@router.post("/embeddings")
async def embeddings(service: CurrentService, body: bodies.EmbeddingsBody) -> Response:
    entry = await service.find(body.model)
    tasks = [EmbedRequest([body.prompt], body.truncate)] if body.prompt else []
    async with service.pool.running(entry, tasks, body.keep_alive) as run:
        vectors = [shaped(each.values, normalize=False)[0] for [each] in await run.results()]
    return json_response({"embedding": vectors[0].tolist() if vectors else []})


@router.get("/tags")
@router.head("/tags", include_in_schema=False)
async def tags(service: CurrentService) -> Response:
    models = await asyncio.to_thread(lambda: descriptions.tags(service.catalog.entries()))
    return json_response({"models": models})


@router.get("/ps")
async def loaded_models(service: CurrentService) -> Response:
    loaded = [
        (each.supervisor.entry, status, each.seconds_left)
        for each in service.pool.residents.values()
        if (status := each.supervisor.status)
    ]
    models = await asyncio.to_thread(lambda: [descriptions.loaded(*each) for each in loaded])
    return json_response({"models": models})


@router.post("/show")
async def show(service: CurrentService, body: bodies.NamingBody) -> Response:
    entry = await service.find(body.model)
    return json_response(await asyncio.to_thread(descriptions.shown, entry))


@router.get("/version")
@router.head("/version", include_in_schema=False)
async def version() -> Response:
    return json_response({"version": _VERSION})


@router.post("/pull")
async def pull(service: CurrentService, body: bodies.PullBody) -> Response:
    return await _progress(pulling.pull(service.catalog, body.model), stream=body.stream)


@router.post("/create")
async def create(service: CurrentService, body: bodies.CreateBody) -> Response:
    return await _progress(managing.create(service, body), stream=body.stream)


@router.post("/copy")
async def copy(service: CurrentService, body: bodies.CopyBody) -> Response:
    await asyncio.to_thread(managing.copy, service.catalog, body.source, body.destination)
    return Response()


@router.delete("/delete")
async def delete(service: CurrentService, body: bodies.NamingBody) -> Response:
    await managing.delete(service, body.model)
    return Response()


@router.post("/blobs/{digest}", status_code=201)
async def upload(service: CurrentService, request: Request, digest: str) -> Response:
    await uploads.receive(request, digest, service.settings.max_upload_bytes)
    return Response(status_code=201)


@router.head("/blobs/{digest}", include_in_schema=False)
async def find_blob(digest: str) -> Response:
    return Response(status_code=200 if await asyncio.to_thread(has_blob, digest) else 404)


@router.post("/push", include_in_schema=False)
async def push() -> Response:
    raise RefusalError(501, "push is not supported: this server sends no model anywhere")


async def _progress(batches: Batches, *, stream: bool) -> Response:
    if stream:
        return Streamed(batches, _LINES)
    async with aclosing(batches):
        return json_response([line async for batch in batches for line in batch][-1])


async def _generate(service: Service, body: bodies.ChatBody | bodies.GenerateBody) -> Response:
    try:
        entry = await service.find(body.model)
    except ModelNotFoundError:  # One that was removed while it was loaded can still be stopped.
        if not (loaded := service.pool.loaded_as(body.model or "")) or body.keep_alive != 0:
            raise
        entry = loaded
    if body.stream:
        return Streamed(replies.lines(service.pool, entry, body), _LINES)
    return json_response(await replies.whole(service.pool, entry, body))
