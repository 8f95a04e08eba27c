"""Who may call the server."""

import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from surefoot.server.refusals import RefusalError
from surefoot.server.settings import ServerSettings
from surefoot.server.web.addresses import address_of, is_everywhere, is_loopback
from surefoot.server.web.origins import is_allowed

# No web site can make these point anywhere. Docker Desktop's reaches the host's loopback.
_LOCAL_NAMES = ("localhost", "host.docker.internal")


def check_access(settings: ServerSettings, scope: Scope, *, needs_key: bool) -> None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    # The settings' host may be a name, and under another ASGI server it is not what is bound.
    is_local = is_loopback((scope.get("server") or [""])[0]) and not is_everywhere(settings.host)
    if is_local or settings.allowed_hosts:
        _check_host(settings, host)
    if (origin := headers.get("origin")) is not None:
        _check_origin(settings, origin, host)
    if needs_key and settings.api_key is not None and not _has_key(headers, settings.api_key):
        raise RefusalError(401, "Invalid API key", code="invalid_api_key")


def check_encryption(settings: ServerSettings, scope: Scope) -> None:
    if (settings.ssl_certfile or settings.ssl_keyfile) and scope.get("scheme") != "https":
        raise RefusalError(
            403,
            "The settings have a certificate, but this connection is not HTTPS: give ssl_certfile "
            "and ssl_keyfile to the ASGI server that runs the application",
        )


def sends_key(scope: Scope) -> bool:
    """Right or wrong."""
    return any(name in Headers(scope=scope) for name in ("authorization", "x-api-key"))


def _has_key(headers: Headers, key: str) -> bool:
    """Anthropic's clients may send both headers, each from a variable of its own."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = [token] * (scheme.lower() == "bearer") + headers.getlist("x-api-key")[:1]
    return any(secrets.compare_digest(g.strip().encode("latin-1"), key.encode()) for g in given)


def _check_host(settings: ServerSettings, host: str) -> None:
    """A page whose name has been rebound to loopback still sends that name."""
    name = "?"
    with suppress(ValueError):
        name = (urlsplit(f"//{host}").hostname or "localhost").removesuffix(".")
    allowed = {*_LOCAL_NAMES, *(each.lower() for each in (settings.host, *settings.allowed_hosts))}
    if not (name in allowed or "*" in allowed or name.endswith(".localhost") or address_of(name)):
        raise RefusalError(403, f"The server is not named {host!r}: add it to --allowed_hosts")


def _check_origin(settings: ServerSettings, origin: str, host: str) -> None:
    """Browsers send some requests without asking first, and only hide the answer from the page."""
    is_own = origin.partition("://")[2] == host
    if not is_own and not is_allowed(origin, settings.cors_origins):
        raise RefusalError(
            403, f"Pages from {origin!r} may not call the server: add it to --cors_origins"
        )
