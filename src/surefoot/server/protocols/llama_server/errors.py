"""Errors in llama-server's shape, whose `code` is the status."""

from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.openai.errors import error_body as openai_error
from surefoot.server.refusals import RefusalError

# The routes that no client of OpenAI's calls.
PATHS = (
    "/completion", "/infill", "/tokenize", "/detokenize", "/apply-template", "/embedding", "/props",
)  # fmt: skip
_TYPES: dict[str | None, str] = {
    "context_length_exceeded": "exceed_context_size_error",
    "model_not_found": "not_found_error",
    "unsupported": "not_supported_error",
}


def error_body(refusal: RefusalError) -> Json:
    kind = _TYPES.get(refusal.code) or openai_error(refusal)["error"]["type"]
    return {"error": {"code": refusal.status, "message": str(refusal), "type": kind}}
