"""The page's routes. For all else it calls Ollama's."""

import asyncio

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field

from surefoot.server.page import assets
from surefoot.server.page.whereabouts import whereabouts
from surefoot.server.protocols.bodies import Body, Json
from surefoot.server.protocols.streaming import CurrentService, json_response

_MOST_CHARACTERS = 500_000

router = APIRouter(include_in_schema=False)


class RenderBody(Body):
    text: str = Field(max_length=_MOST_CHARACTERS)
    is_growing: bool = False


@router.api_route("/", methods=["GET", "HEAD"])
async def home(request: Request) -> Response:
    # Java's own HTTP client asks for HTML unless it is told not to.
    is_java = request.headers.get("user-agent", "").startswith("Java")
    if "text/html" in request.headers.get("accept", "") and not is_java:
        response = assets.index(request)
    else:  # Some apps look for these words.
        response = Response("Ollama is running", media_type="text/plain")
    response.headers["Vary"] = "Accept"
    return response


@router.get(assets.PREFIX + "/loaded")
async def loaded(service: CurrentService) -> Response:
    residents = [each for each in service.pool.residents.values() if not each.is_outdated]
    return json_response({"models": [whereabouts(each.supervisor) for each in residents]})


@router.post(assets.PREFIX + "/render")
async def render(body: RenderBody) -> Response:
    return json_response(await asyncio.to_thread(_rendered, body))


@router.get(assets.PREFIX + "/{name}")
async def asset(request: Request, name: str) -> Response:
    if name not in assets.names():
        raise HTTPException(404)
    return assets.asset(request, name)


def _rendered(body: RenderBody) -> Json:
    from surefoot.server.page.growing import Parts, split
    from surefoot.server.page.markdown import nodes_of

    parts = split(body.text) if body.is_growing else Parts(body.text, "")
    nodes = {"settled": nodes_of(parts.settled), "open": nodes_of(parts.rest)}
    return nodes | {"rest": parts.rest, "is_cut": parts.is_cut}
