"""Errors in Anthropic's shape."""

import re

from surefoot.server.protocols.bodies import Json
from surefoot.server.refusals import RefusalError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_COUNTS = re.compile(r"(\d+)\) exceed context window of (\d+)")


def error_body(refusal: RefusalError) -> Json:
    usual = "invalid_request_error" if refusal.status < 500 else "api_error"
    is_overflow = refusal.code == "context_length_exceeded"
    message = _as_overflow(str(refusal)) if is_overflow else str(refusal)
    error: Json = {"type": _TYPES.get(refusal.status, usual), "message": message}
    if refusal.code:
        error["details"] = {"error_code": refusal.code}
    return {"type": "error", "error": error}


def _as_overflow(message: str) -> str:
    """Claude Code compacts a conversation on these words, by the difference of the numbers."""
    if not (found := _COUNTS.search(message)):
        return f"prompt is too long. {message}"
    most = int(found[2]) - 1  # The reply needs a place too.
    return f"prompt is too long: {found[1]} tokens > {most} maximum. {message}"
