"""Which web pages and apps may call the server, and the CORS headers that tell a browser so."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot.server.web.addresses import address_of

# Only an installed program can give a page one of these. Browser extensions are left out, since
# most are a stranger's code that has nothing to do with models.
_APP_SCHEMES = ("app", "tauri", "vscode-webview", "vscode-file", "file", "capacitor")


def is_allowed(origin: str, listed: Collection[str]) -> bool:
    return origin in listed or "*" in listed or _is_on_this_machine(origin)


def _is_on_this_machine(origin: str) -> bool:
    """`null` is not, since any site can make a frame that sends it."""
    scheme, separator, _ = origin.partition("://")
    if scheme not in ("http", "https"):
        return bool(separator) and scheme in _APP_SCHEMES
    try:
        name = urlsplit(origin).hostname or ""
    except ValueError:
        return False
    if address := address_of(name):
        return address.is_loopback or address.is_unspecified
    return name == "localhost" or name.endswith(".localhost")  # Tauri's on Windows is one.


class Cors(CORSMiddleware):
    def __init__(self, app: ASGIApp, listed: Collection[str]) -> None:
        origins = ["*"] if "*" in listed else []
        super().__init__(app, origins, allow_methods=["*"], allow_headers=["*"])
        self._listed = listed

    def is_allowed_origin(self, origin: str) -> bool:
        return is_allowed(origin, self._listed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Any other origin is left to the gate, whose refusal names the cure."""
        origin = Headers(scope=scope).get("origin", "") if scope["type"] == "http" else ""
        answer = super().__call__ if self.is_allowed_origin(origin) else self.app
        await answer(scope, receive, send)
