"""The routes of Anthropic's Messages API."""

import asyncio
from dataclasses import replace

from fastapi import APIRouter, Response

from surefoot.model.requests import ChatRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.anthropic.bodies import MessagesBody
from surefoot.server.protocols.anthropic.errors import error_body
from surefoot.server.protocols.anthropic.replies import Renderer
from surefoot.server.protocols.anthropic.requests import task_of
from surefoot.server.protocols.anthropic.tools import omitted_tools
from surefoot.server.protocols.streaming import (
    Batches,
    CurrentService,
    Framing,
    Streamed,
    json_response,
)
from surefoot.server.service import Service
from surefoot.server.tasks import CountPrompt

_EVENTS = Framing(
    "text/event-stream",
    "data: %s\n\n",
    error_body,
    ping='event: ping\ndata: {"type":"ping"}\n\n',
    names_events=True,
    pings_first=True,
)

router = APIRouter(prefix="/v1/messages", tags=["Anthropic"])


@router.post("")
async def create_message(service: CurrentService, body: MessagesBody) -> Response:
    entry, name = await _find(service, body.model)
    task = task_of(entry, body)
    renderer = Renderer(name, body, task)
    response: Response
    if body.stream:
        framing = replace(_EVENTS, ping="") if service.settings.disable_ping_events else _EVENTS
        response = Streamed(_events(service, entry, task, body.keep_alive, renderer), framing)
    else:
        async with service.pool.running(entry, [task], body.keep_alive) as run:
            renderer.events(*await run.results())
        response = json_response(renderer.message)
    if omitted := omitted_tools(body):
        response.headers["surefoot-omitted-tools"] = ", ".join(omitted)
    return response


@router.post("/count_tokens")
async def count_message_tokens(service: CurrentService, body: MessagesBody) -> Response:
    entry, _ = await _find(service, body.model)
    count = await service.pool.answer(entry, CountPrompt(task_of(entry, body)), body.keep_alive)
    return json_response({"input_tokens": count})


async def _find(service: Service, name: str | None) -> tuple[Entry, str]:
    """With its name for the reply. Claude Code asks for several of Anthropic's models by itself."""
    is_anthropics = name and name.startswith("claude-") and service.catalog.configured
    if is_anthropics and not await asyncio.to_thread(service.catalog.lookup, name or ""):
        name = None
    entry = await service.find(name)
    return entry, name or entry.name


async def _events(
    service: Service, entry: Entry, task: ChatRequest, keep_alive: float | None, renderer: Renderer
) -> Batches:
    async with service.pool.running(entry, [task], keep_alive) as run:
        await run.accepted()
        yield [renderer.opening(len(run.tickets[0].progress.prompt))]
        async for news in run.events():
            yield renderer.events(event for _, events in news for event in events)
