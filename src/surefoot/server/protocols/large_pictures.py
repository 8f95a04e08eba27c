"""Takes large pictures out of a body before it is parsed, and puts them back afterwards.

The text that is left has a lower limit. And one emoji in it would make the parser hold the whole
body at four bytes a character.
"""

import json
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar

# The routes whose bodies can hold pictures.
PATHS = (
    "/v1/chat/completions", "/v1/responses", "/v1/responses/input_tokens", "/v1/messages",
    "/v1/messages/count_tokens", "/api/chat", "/api/generate", "/completion", "/completions",
    "/apply-template",
)  # fmt: skip

_LARGE_BYTES = 16 << 10
_LEAD_BYTES = 256  # For a key, and any indentation after it.
_LEAD = re.compile(rb'("(url|image_url|data|result)"\s*:|[\[,])\s*\Z')
_START = re.compile(rb'"(data:|[\w+/%\\-]{64})')

# Of the request that the present task answers, each by the word that stands for it.
aside: ContextVar[Mapping[str, str] | None] = ContextVar("aside", default=None)


def taken_out(body: bytes | bytearray) -> tuple[bytes, dict[str, str]]:
    """Gives the rest of the body, and what `aside` is to hold."""
    pieces, pictures, taken_to, view = [], {}, 0, memoryview(body)
    for start, end in _long_strings(body):
        if _START.match(body, start) and _LEAD.search(body, max(start - _LEAD_BYTES, 0), start):
            with suppress(ValueError):  # Then it is no picture, and the parser deals with it.
                pictures[word := secrets.token_hex()] = json.loads(str(view[start:end], "ascii"))
                pieces += [view[taken_to:start], memoryview(f'"{word}"'.encode())]
                taken_to = end
    return b"".join([*pieces, view[taken_to:]]), pictures


def put_back(text: str) -> str:
    return pictures.get(text, text) if (pictures := aside.get()) else text


def _long_strings(body: bytes | bytearray) -> Iterator[tuple[int, int]]:
    """From one quote to after the next, wherever those are far apart."""
    at = 0
    while (end := body.find(b'"', at + _LARGE_BYTES)) >= 0:
        if (start := body.rfind(b'"', at, end)) >= 0 and end - start >= _LARGE_BYTES:
            yield start, end + 1
        at = end
