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
from surefoot.server.app import application
from surefoot.server.log import logger
from surefoot.server.service import Service
from surefoot.server.settings import ServerSettings

_SIGNAL_POLL_SECONDS = 0.1


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The first signal drains, and the second stops at once. Either way the status is 0."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logger.info("Draining the requests in flight. A second signal drops them")
        dropping = asyncio.create_task(self._drop_connections_if_forced())
        try:
            await super().shutdown(sockets)
        finally:
            dropping.cancel()

    async def _drop_connections_if_forced(self) -> None:
        """From Python 3.12, even a forced exit waits for them."""
        while not self.force_exit:
            await asyncio.sleep(_SIGNAL_POLL_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


@contextmanager
def listening_sockets(settings: ServerSettings) -> Iterator[list[socket.socket]]:
    _check_certificate(settings)
    with ExitStack() as stack:
        yield _listen(settings, stack)


def serve(service: Service, sockets: list[socket.socket]) -> None:
    asyncio.run(_serve(service, sockets))


async def _serve(service: Service, sockets: list[socket.socket]) -> None:
    settings = service.settings
    config = uvicorn.Config(
        application(service, is_embedded=False),
        http="h11",  # The same whatever else is installed.
        lifespan="off",  # It would turn a model's failure to load into a traceback.
        log_config=None,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=settings.trusted_proxies,
        ssl_keyfile=settings.ssl_keyfile,
        ssl_certfile=settings.ssl_certfile,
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
        await _Server(config).serve(sockets)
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
            sockets[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            port = sockets[0].getsockname()[1]
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InvalidArgumentError(
            f"Cannot listen on {host!r}, port {port}: {cause}. Choose another --host or --port; "
            "the variables HOST, PORT and OLLAMA_HOST set them too"
        ) from None
    return sockets


def _check_certificate(settings: ServerSettings) -> None:
    if settings.ssl_certfile is None:
        if settings.ssl_keyfile is not None:
            raise InvalidArgumentError("ssl_keyfile needs ssl_certfile")
        return
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile)
    except OSError as error:
        raise InvalidArgumentError(
            f"Cannot use the certificate {settings.ssl_certfile} and its key: {error}"
        ) from None
