"""Runs the application under uvicorn until a signal, and then drains it."""

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

import uvicorn

from surefoot.errors import InvalidArgumentError
from surefoot.native.allocator import keep_freed_blocks_below
from surefoot.server.app import application
from surefoot.server.log import logger
from surefoot.server.service import Service
from surefoot.server.settings import ServerSettings
from surefoot.server.web.connections import Connection, Connections

_LAST_SECONDS = 5
_LARGE_BYTES = 1 << 20  # More than asyncio reads at a time.


class _Server(uvicorn.Server):
    """Accepts its connections for itself."""

    def __init__(self, config: uvicorn.Config, settings: ServerSettings) -> None:
        super().__init__(config)
        self._drain_timeout = settings.drain_timeout
        self._connections = Connections(
            settings, _tls_context(settings), lambda: Connection(config, self.server_state, {})
        )

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The first signal drains, and the second stops at once. Either way the status is 0."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._watching = asyncio.create_task(self._connections.watch())
        self._accepting = [
            asyncio.create_task(self._connections.accept_from(each)) for each in sockets or ()
        ]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._accepting:
            task.cancel()
        await asyncio.wait(self._accepting)
        logger.info("Draining the requests in flight. A second signal drops them")
        self._connections.hurry()
        deadline = asyncio.get_running_loop().call_later(self._drain_timeout, self._stop_draining)
        try:
            await super().shutdown(sockets)
        finally:
            deadline.cancel()
            self._watching.cancel()
            self._connections.drop_all()
        if tasks := self.server_state.tasks:  # Each ends as it does when its client leaves.
            await asyncio.wait(tasks, timeout=_LAST_SECONDS)

    def _stop_draining(self) -> None:
        logger.warning("Dropping the requests that have outlasted drain_timeout")
        self.force_exit = True


@contextmanager
def listening_sockets(settings: ServerSettings) -> Iterator[list[socket.socket]]:
    _tls_context(settings)  # A bad certificate shows before any download.
    with ExitStack() as stack:
        yield _listen(settings, stack)


def serve(service: Service, sockets: list[socket.socket]) -> None:
    keep_freed_blocks_below(_LARGE_BYTES)
    asyncio.run(_serve(service, sockets))


async def _serve(service: Service, sockets: list[socket.socket]) -> None:
    settings = service.settings
    config = uvicorn.Config(
        application(service, is_embedded=False),
        http=Connection,
        lifespan="off",  # It would turn a model's failure to load into a traceback.
        log_config=None,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=settings.trusted_proxies,
        server_header=False,
        ws="none",
    )
    try:
        await service.start()
        host, port = sockets[0].getsockname()[:2]
        scheme = "https" if settings.ssl_certfile else "http"
        if not settings.api_key and not ipaddress.ip_address(host).is_loopback:
            logger.warning("Anyone who can reach this machine can use the server: set --api_key")
        logger.info("Listening on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)
        await _Server(config, settings).serve(sockets)
    finally:
        await service.pool.close()


def _listen(settings: ServerSettings, stack: ExitStack) -> list[socket.socket]:
    """On every address of the host, since clients differ in which `localhost` they try."""
    sockets: list[socket.socket] = []
    host, port = settings.host.strip("[]"), settings.port
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        for family, address in sorted({(each[0], each[4][0]) for each in found}):
            try:
                sockets.append(socket.create_server((address, port), family=family, backlog=2048))
            except OSError:
                if not sockets:
                    raise
                continue  # IPv6 is often switched off.
            stack.enter_context(sockets[-1])
            port = sockets[0].getsockname()[1]
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InvalidArgumentError(
            f"Cannot listen on {host!r}, port {port}: {cause}. Choose another --host or --port; "
            "the variables HOST, PORT and OLLAMA_HOST set them too"
        ) from None
    return sockets


def _tls_context(settings: ServerSettings) -> ssl.SSLContext | None:
    if settings.ssl_certfile is None:
        if settings.ssl_keyfile is not None:
            raise InvalidArgumentError("ssl_keyfile needs ssl_certfile")
        return None
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile)
    except OSError as error:
        raise InvalidArgumentError(
            f"Cannot use the certificate {settings.ssl_certfile} and its key: {error}"
        ) from None
    return context
