"""What every request passes through: access, the body's limit, disconnects, errors and metrics."""

import asyncio
import time
import uuid

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surefoot.server.page.assets import is_public
from surefoot.server.protocols.anthropic.errors import error_body as anthropic_error
from surefoot.server.protocols.llama_server import errors as llama_server
from surefoot.server.protocols.ollama import uploads
from surefoot.server.protocols.ollama.errors import error_body as ollama_error
from surefoot.server.protocols.openai.errors import error_body as openai_error
from surefoot.server.protocols.streaming import json_response
from surefoot.server.refusals import RefusalError
from surefoot.server.service import Service
from surefoot.server.web.access import check_access, check_encryption, sends_key
from surefoot.server.web.body_reader import BodyReader

_HEALTH = ("/health", "/v1/health")
_ALSO_WITHOUT_V1 = ("/models/", "/chat/completions/", "/responses/")
_CLIENT_LEFT = 499  # nginx's status for it.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def _is_anthropics(path: str, scope: Scope) -> bool:
    if path.startswith("/v1/models"):  # OpenAI has that route too.
        return "anthropic-version" in Headers(scope=scope)
    return path.startswith("/v1/messages")


class Gate:
    def __init__(self, app: ASGIApp, service: Service, *, is_embedded: bool) -> None:
        self._app = app
        self._is_embedded = is_embedded
        self._reader = BodyReader(service.settings.max_body_bytes)
        self._settings = service.settings
        self._metrics = service.pool.metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, is_whole = time.monotonic(), None, False
        root = scope["root_path"] = self._settings.root_path or scope.get("root_path", "")
        is_under_root = f"{scope['path']}/".startswith(f"{root}/")
        path = scope["path"].removeprefix(root if is_under_root else "") or "/"
        if f"{path}/".startswith(_ALSO_WITHOUT_V1):
            path = f"/v1{path}"
            scope["path"] = root + path
        request_id = f"req_{uuid.uuid4().hex}" if _is_anthropics(path, scope) else ""

        async def watched_send(message: Message) -> None:
            nonlocal status, is_whole
            status = message.get("status", status)
            if request_id and message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"request-id", request_id.encode())]
            is_whole = message["type"] == "http.response.body" and not message.get("more_body")
            if is_whole:
                self._reader.note_answer(len(message.get("body", b"")))
            await send(message)

        try:
            if self._is_embedded:
                check_encryption(self._settings, scope)
            is_open = is_public(path) or (path in _HEALTH and not sends_key(scope))
            check_access(self._settings, scope, needs_key=not is_open)
            if path.startswith(uploads.PREFIX):  # That route reads its body piece by piece.
                await self._app(scope, receive, watched_send)
                return
            async with self._reader.reading(Request(scope, receive), path) as unread:
                await self._while_connected(scope, unread, receive, watched_send)
        except ClientDisconnect:
            pass
        except Exception as error:
            if status is not None:
                raise
            await _refused(RefusalError.of(error), path, request_id)(scope, receive, watched_send)
        finally:
            route = getattr(scope.get("route"), "path", "none")
            self._metrics.requests.labels(route, status if is_whole else _CLIENT_LEFT).inc()
            self._metrics.request_seconds.labels(route).observe(time.monotonic() - started)

    async def _while_connected(
        self, scope: Scope, unread: list[bytes], receive: Receive, send: Send
    ) -> None:
        """Cancels the route as soon as its client has gone, whatever it is waiting for."""

        async def replay() -> Message:
            if not unread:
                await asyncio.Future()
            return {"type": "http.request", "body": unread.pop()}

        # Ollama's examples use `curl -d`, which calls JSON a form.
        headers = Headers(scope=scope).mutablecopy()
        headers["content-type"] = "application/json"
        scope["headers"] = headers.raw
        route = asyncio.ensure_future(self._app(scope, replay, send))
        disconnect = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([route, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnect.cancel()
            route.cancel()
            await asyncio.wait([route])
        if not route.cancelled():
            route.result()


def _refused(refusal: RefusalError, path: str, request_id: str) -> ASGIApp:
    if request_id:
        answer = anthropic_error(refusal) | {"request_id": request_id}
    elif path in llama_server.PATHS:
        answer = llama_server.error_body(refusal)
    else:
        answer = (ollama_error if path.startswith("/api/") else openai_error)(refusal)
    return json_response(answer, refusal.status, _HEADERS.get(refusal.status))
