"""The page's files, and the policy under which a browser runs them."""

import functools
import hashlib
import html
from importlib import resources
from urllib.parse import quote

from fastapi import Request, Response

PREFIX = "/page"

# Not from `mimetypes`, which on Windows takes whatever the registry says.
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FOLDER = resources.files("surefoot.server.page") / "static"

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' blob:",  # Only the page's scripts can make a blob, and it fetches nothing.
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these, no script can have a string parsed as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # An upgrade must not mix old scripts with new ones.
}


@functools.cache
def names() -> frozenset[str]:
    return frozenset(f.name for f in _FOLDER.iterdir() if f.name.rpartition(".")[2] in _MEDIA_TYPES)


def is_public(path: str) -> bool:
    """A browser must load the page before the page can ask for the key."""
    folder, _, name = path.rpartition("/")
    return path == "/" or (folder == PREFIX and name in names())


def index(request: Request) -> Response:
    # Relative links also work behind a proxy whose prefix the server was not told.
    root = html.escape(quote(request.scope.get("root_path", "").rstrip("/") or "."))
    text = (_FOLDER / "index.html").read_text("utf-8").replace('"./page/', f'"{root}/page/')
    return _cacheable(request, text.encode(), "text/html")


def asset(request: Request, name: str) -> Response:
    return _cacheable(request, (_FOLDER / name).read_bytes(), _MEDIA_TYPES[name.rpartition(".")[2]])


def _cacheable(request: Request, content: bytes, media_type: str) -> Response:
    tag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
    headers = _HEADERS | {"ETag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)
