"""Errors in Ollama's shape."""

from surefoot.server.protocols.bodies import Json
from surefoot.server.refusals import RefusalError


def error_body(refusal: RefusalError) -> Json:
    return {"error": str(refusal)}
