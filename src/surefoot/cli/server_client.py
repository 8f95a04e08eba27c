"""Asks a running server, which is found as `surefoot serve` finds its own address."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from surefoot.cli.extras import require_extra
from surefoot.errors import InvalidArgumentError, StateError

_TIMEOUT_SECONDS = 60
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_FLAGS = {
    "host": "its address (default: HOST, OLLAMA_HOST or localhost)",
    "port": "its port (default: PORT, OLLAMA_HOST or 8000)",
    "api_key": "its key (default: API_KEY)",
    "config_file": "the file that it was started with, in place of those",
}


def add_server_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("finding the server")
    for key, help in _FLAGS.items():
        metavar = key.rpartition("_")[2].upper()
        group.add_argument(f"--{key.replace('_', '-')}", metavar=metavar, help=help)


class ServerClient:
    def __init__(self, arguments: Namespace) -> None:
        require_extra("server")
        from surefoot.server.configuration import configure

        flags = {key: value for key in _FLAGS if (value := getattr(arguments, key)) is not None}
        self._settings = configure(flags).server

    def ask(self, route: str, body: object = None) -> Any:
        """It follows no redirect and uses no proxy, so the key goes nowhere else."""
        import http.client

        settings = self._settings
        host = _ANY_ADDRESS.get(settings.host, settings.host)
        where = f"{host} port {settings.port}"
        headers = {"Content-Type": "application/json"}
        if settings.api_key:
            headers["Authorization"] = f"Bearer {settings.api_key}".encode().decode("latin-1")
        try:
            connection = self._connect(host)
            try:
                data = None if body is None else json.dumps(body)
                connection.request("POST" if data else "GET", route, data, headers)
                response = connection.getresponse()
                answer = json.loads(response.read())
            finally:
                connection.close()
        except (OSError, http.client.InvalidURL) as error:
            raise StateError(
                f"No server answers at {where} ({getattr(error, 'strerror', None) or error}): "
                "start one with `surefoot serve`, or name it with --host and --port"
            ) from None
        except (ValueError, http.client.HTTPException):
            answer = None
        if not isinstance(answer, dict):
            raise StateError(f"What answers at {where} is not a Surefoot server: check --port")
        if response.status == http.HTTPStatus.UNAUTHORIZED:
            raise InvalidArgumentError(f"The server at {where} wants its key: give --api-key")
        if response.status != http.HTTPStatus.OK:
            raise StateError(f"The server at {where} refuses: {answer.get('error', answer)}")
        return answer

    def loaded(self) -> list[dict[str, Any]]:
        return list(self.ask("/api/ps").get("models") or ())

    def _connect(self, host: str) -> Any:
        import http.client
        import ssl

        port = self._settings.port
        if not (certificate := self._settings.ssl_certfile):
            return http.client.HTTPConnection(host, port, timeout=_TIMEOUT_SECONDS)
        context = ssl.create_default_context()
        context.load_verify_locations(certificate)
        return http.client.HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=context)
