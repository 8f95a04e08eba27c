"""Requests in OpenAI's form, which every interface can carry."""

import sys
from typing import Any, NamedTuple

Json = dict[str, Any]

COMPLETION, CHAT = "/v1/completions", "/v1/chat/completions"
EMBEDDING, RERANK = "/v1/embeddings", "/v1/rerank"

# Spelled out, since the defaults differ between the sides, and between the peer's own interfaces.
_SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1.0}
# These are SmolLM2's control tokens, some of which end a reply.
_NO_END = dict.fromkeys(range(17), -100)


class Request(NamedTuple):
    route: str
    body: Json


def completion(prompt: str, tokens: int, **fields: object) -> Request:
    return Request(COMPLETION, _reply_fields(tokens) | {"prompt": prompt, **fields})


def chat(messages: list[Json], tokens: int, **fields: object) -> Request:
    return Request(CHAT, _reply_fields(tokens) | {"messages": messages, **fields})


def check_length(request: Request, answer: Json) -> None:
    """A side whose reply ended early would have done less work."""
    if wanted := request.body.get("max_tokens"):
        made = (answer.get("usage") or {}).get("completion_tokens", 0)
        if made < wanted and answer["choices"][0]["finish_reason"] != "length":
            sys.exit(f"A reply ended before {wanted} tokens: {answer}")


def _reply_fields(tokens: int) -> Json:
    return _SAMPLING | {"max_tokens": tokens, "logit_bias": _NO_END, "seed": 1}
