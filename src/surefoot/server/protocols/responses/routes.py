"""The routes of OpenAI's Responses API."""

from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from surefoot.server.backlog import SHARE
from surefoot.server.protocols.openai.errors import error_body
from surefoot.server.protocols.responses.bodies import ResponseBody
from surefoot.server.protocols.responses.generation import Generation
from surefoot.server.protocols.responses.history import page_of_inputs
from surefoot.server.protocols.streaming import CurrentService, Framing, Streamed, json_response
from surefoot.server.refusals import RefusalError
from surefoot.server.service import Service

_EVENTS = Framing("text/event-stream", "data: %s\n\n", error_body, ping="ping", names_events=True)

router = APIRouter(tags=["OpenAI Responses"])


@router.post("/v1/responses")
async def create_response(
    service: CurrentService, request: Request, body: ResponseBody
) -> Response:
    generation = await _generation(service, request, body)
    if not body.stream:
        return json_response(await generation.whole())
    is_silent = service.settings.disable_ping_events
    framing = replace(_EVENTS, ping="") if is_silent else _EVENTS
    return Streamed(generation.events(), framing, generation.renderer.waiting)


@router.post("/v1/responses/input_tokens")
async def count_input_tokens(
    service: CurrentService, request: Request, body: ResponseBody
) -> Response:
    count = await (await _generation(service, request, body)).input_tokens()
    return json_response({"object": "response.input_tokens", "input_tokens": count})


@router.get("/v1/responses/{id}")
async def get_response(service: CurrentService, id: str, stream: bool = False) -> Response:
    if stream:
        raise _unsupported("A stored response cannot be streamed again: leave stream out")
    return json_response(service.responses.response(id))


@router.delete("/v1/responses/{id}")
async def delete_response(service: CurrentService, id: str) -> Response:
    service.responses.delete(id)
    return json_response({"id": id, "object": "response.deleted", "deleted": True})


@router.get("/v1/responses/{id}/input_items")
async def list_input_items(
    service: CurrentService,
    id: str,
    after: str | None = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    order: Literal["asc", "desc"] = "desc",
) -> Response:
    return json_response(page_of_inputs(service.responses, id, after, limit, order))


@router.post("/v1/responses/compact", include_in_schema=False)
async def compact() -> Response:
    raise _unsupported('Compaction is not supported: ask for a summary, or send truncation: "auto"')


@router.post("/v1/responses/{id}/cancel", include_in_schema=False)
async def cancel() -> Response:
    raise _unsupported("No response runs in the background: to end one, close its connection")


async def _generation(service: Service, request: Request, body: ResponseBody) -> Generation:
    entry = await service.find(body.model)
    request.scope[SHARE].add(service.responses.conversation_bytes(body.previous_response_id))
    return Generation(service.pool, service.responses, entry, body)


def _unsupported(message: str) -> RefusalError:
    return RefusalError(400, message, code="unsupported")
