"""Errors in OpenAI's shape."""

from surefoot.server.protocols.bodies import Json
from surefoot.server.refusals import RefusalError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(refusal: RefusalError) -> Json:
    usual = "invalid_request_error" if refusal.status < 500 else "server_error"
    kind = _TYPES.get(refusal.status, usual)
    fields = {"message": str(refusal), "type": kind, "param": refusal.param, "code": refusal.code}
    return {"error": fields}
