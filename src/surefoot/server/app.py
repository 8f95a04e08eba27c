"""The ASGI application."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from surefoot.errors import InvalidArgumentError
from surefoot.server.configuration import configure, configure_app
from surefoot.server.page.routes import router as page_router
from surefoot.server.protocols.adapters import router as adapters_router
from surefoot.server.protocols.anthropic.routes import router as anthropic_router
from surefoot.server.protocols.bodies import refusal_of
from surefoot.server.protocols.llama_server.routes import router as llama_server_router
from surefoot.server.protocols.ollama.routes import router as ollama_router
from surefoot.server.protocols.openai.routes import router as openai_router
from surefoot.server.protocols.responses.routes import router as responses_router
from surefoot.server.refusals import RefusalError
from surefoot.server.service import Service
from surefoot.server.settings import ModelSettings, ServerSettings, Settings
from surefoot.server.web.gate import Gate
from surefoot.server.web.monitoring import router as monitoring_router
from surefoot.server.web.origins import Cors
from surefoot.util.version import VERSION

__all__ = ["create_app"]


def create_app(
    settings: Settings | None = None,
    server_settings: ServerSettings | None = None,
    model_settings: Sequence[ModelSettings] | None = None,
) -> FastAPI:
    """From `settings`, from the other two together, or else from the environment."""
    if (server_settings is None) != (model_settings is None):
        raise InvalidArgumentError("server_settings and model_settings must be given together")
    if settings is not None and server_settings is not None:
        raise InvalidArgumentError("Give settings, or server_settings and model_settings: not both")
    if settings is not None:
        server_settings, model_settings = settings, [settings]
    if server_settings is None:
        return application(Service.of(configure({})))
    return application(Service.of(configure_app(server_settings, model_settings or [])))


def application(service: Service, *, is_embedded: bool = True) -> FastAPI:
    """One that `is_embedded` runs under another server, which knows nothing of its settings."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            await service.start()
            yield
        finally:
            await service.pool.close()

    app = FastAPI(
        title="Surefoot",
        version=VERSION,
        redoc_url=None,
        lifespan=lifespan,
        exception_handlers={HTTPException: _refuse, RequestValidationError: _refuse},
    )
    app.state.service = service
    protocols = (openai_router, responses_router, anthropic_router, ollama_router)
    for router in (
        *protocols,
        llama_server_router,
        adapters_router,
        monitoring_router,
        page_router,
    ):
        app.include_router(router)
    app.add_middleware(Gate, service=service, is_embedded=is_embedded)
    app.add_middleware(Cors, listed=service.settings.cors_origins)
    return app


async def _refuse(request: Request, error: HTTPException | RequestValidationError) -> NoReturn:
    """Leaves the answer to the gate, which knows each protocol's shape."""
    if isinstance(error, RequestValidationError):
        raise refusal_of(error.errors())
    if isinstance(error.__cause__, UnicodeDecodeError):  # As Windows PowerShell sends it.
        raise RefusalError(400, "The body is not UTF-8: send it in that encoding")
    raise RefusalError(error.status_code, f"{request.method} {request.url.path}: {error.detail}")
