"""Accepts connections, and ends those whose clients keep the server waiting."""

import asyncio
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from surefoot.server.log import logger
from surefoot.server.settings import ServerSettings

# Time is counted in turns, and not by the clock, which also runs while the server is busy.
_TURN_SECONDS = 0.25
_MOST_CONNECTIONS = 4096
# A request that arrives faster than this may take any time.
_LEAST_BYTES_A_SECOND = 500
# To make room, a connection is dropped only after it has kept the server waiting this long.
_GRACE_SECONDS = 1
_DRAINING_TIMEOUT = 5
# By default the system takes megabytes of a stream before it shows that nobody reads.
_MOST_UNSENT_BYTES = 32 << 10

_TIMED_OUT = b'{"error":"The request did not arrive in time: send it without stopping"}'
_TIMED_OUT_RESPONSE = (
    b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%s" % (len(_TIMED_OUT), _TIMED_OUT)
)


class Connection(H11Protocol):
    """Knows for how long it has waited for its client. Waiting for a model does not count."""

    waited = 0.0
    is_writing = is_lost = False
    opening: "asyncio.Task[Any]"  # Includes the TLS handshake.
    _wire: asyncio.Transport | None = None
    _unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # TLS's transport does not count what it has handed to the one beneath.
        self._wire = getattr(getattr(transport, "_ssl_protocol", None), "_transport", transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        earlier = self.cycle
        super().data_received(data)
        if self.cycle is not earlier:  # The headers are whole, and the body's time begins.
            self.waited = 0
        elif self._is_serving() and not self.is_writing:
            self.waited = max(self.waited - len(data) / _LEAST_BYTES_A_SECOND, 0)

    def resume_writing(self) -> None:
        self.waited = 0
        super().resume_writing()

    def on_response_complete(self) -> None:
        self.waited = 0
        super().on_response_complete()

    def count(self, seconds: float) -> None:
        unsent = self._wire.get_write_buffer_size() if self._wire else 0
        has_progressed, self._unsent = unsent != self._unsent, unsent
        self.is_writing = unsent > 0
        is_reading = not self._is_serving() or self.conn.their_state is h11.SEND_BODY
        is_waiting = (self.is_writing or is_reading) and not has_progressed
        self.waited = self.waited + seconds if is_waiting else 0

    def time_out(self) -> None:
        """Says why, if a request has begun and has had no answer."""
        has_begun = self._is_serving() or self.conn.trailing_data[0]
        is_unanswered = self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE)
        if has_begun and is_unanswered and not self.transport.is_closing():
            self.transport.write(_TIMED_OUT_RESPONSE)
        self.abort()

    def abort(self) -> None:
        if self._wire:
            self._wire.abort()
        else:
            self.opening.cancel()

    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete


class Connections:
    """asyncio's own server accepts until no file can be opened, not even a worker's pipe."""

    def __init__(
        self, settings: ServerSettings, tls: ssl.SSLContext | None, make: Callable[[], Connection]
    ) -> None:
        self._read_timeout, self._write_timeout = settings.read_timeout, settings.write_timeout
        self._tls = tls
        self._make = make
        self._limit = _connection_limit()
        self._open: set[Connection] = set()

    async def accept_from(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError as error:
                logger.warning("Cannot accept a connection: %s", error)
                await asyncio.sleep(_GRACE_SECONDS)
                continue
            try:
                while not self._make_room():
                    await asyncio.sleep(_TURN_SECONDS)
            except asyncio.CancelledError:
                client.close()
                raise
            self._begin(client)
            await asyncio.sleep(0)  # A connection that was dropped gives its file back.

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_TURN_SECONDS)
            self._forget_lost()
            for connection in list(self._open):
                connection.count(_TURN_SECONDS)
                if self._lateness(connection) > 1:
                    self._drop(connection)

    def hurry(self) -> None:
        """For a server that is draining. Each client gets a short time, from now."""
        self._read_timeout = min(self._read_timeout, _DRAINING_TIMEOUT)
        self._write_timeout = min(self._write_timeout, _DRAINING_TIMEOUT)
        for connection in self._open:
            connection.waited = 0

    def drop_all(self) -> None:
        for connection in list(self._open):
            connection.abort()

    def _begin(self, client: socket.socket) -> None:
        def note_failure(opening: "asyncio.Task[Any]") -> None:
            if opening.cancelled() or opening.exception():
                connection.is_lost = True
                client.close()

        with suppress(OSError, AttributeError):  # Windows has no such mark.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT_BYTES)
        loop = asyncio.get_running_loop()
        self._open.add(connection := self._make())
        opening = loop.connect_accepted_socket(lambda: connection, client, ssl=self._tls)
        connection.opening = loop.create_task(opening)
        connection.opening.add_done_callback(note_failure)

    def _make_room(self) -> bool:
        if len(self._open) >= self._limit:
            self._forget_lost()
        if len(self._open) < self._limit:
            return True
        if slow := [each for each in self._open if each.waited >= _GRACE_SECONDS]:
            self._drop(max(slow, key=self._lateness))
        return bool(slow)

    def _lateness(self, connection: Connection) -> float:
        timeout = self._write_timeout if connection.is_writing else self._read_timeout
        return connection.waited / timeout

    def _drop(self, connection: Connection) -> None:
        if connection.is_writing:
            logger.warning("Dropped a client that read nothing for %g seconds", connection.waited)
        self._open.remove(connection)
        connection.time_out()

    def _forget_lost(self) -> None:
        self._open = {each for each in self._open if not each.is_lost}


def _connection_limit() -> int:
    """Raises the limit on open files if it can, and leaves a quarter for other uses."""
    if sys.platform == "win32":
        return _MOST_CONNECTIONS
    import resource

    wanted = 2 * _MOST_CONNECTIONS
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (wanted if each == resource.RLIM_INFINITY else each for each in limits)
    if soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, wanted), limits[1]))
            soft = min(hard, wanted)
    return min(soft * 3 // 4, _MOST_CONNECTIONS)
