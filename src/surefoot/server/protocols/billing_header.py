"""Claude Code opens its system prompt with a line for Anthropic's accounts.

It changes with each request, so nothing after it could stay cached. Proxies pass it on to other
protocols, and some run it together with the text that follows.
"""

import re

from surefoot.server.protocols.bodies import Json

_HEADER = re.compile(r"\Ax-anthropic-billing-header:(?: *[\w.-]+=[^;\s]*;?)*\s*")


def without_billing_header(messages: list[Json]) -> list[Json]:
    if not messages or messages[0].get("role") != "system":
        return messages
    first, *rest = messages
    content = first.get("content")
    if isinstance(content, str):
        kept: object = _HEADER.sub("", content)
    elif isinstance(content, list):
        kept = [part for each in content for part in _parts_left_of(each)]
    else:
        return messages
    return [first | {"content": kept}, *rest] if kept or not content else rest


def _parts_left_of(part: object) -> list[object]:
    if not (isinstance(part, dict) and isinstance(text := part.get("text"), str)):
        return [part]
    return [part | {"text": left}] if (left := _HEADER.sub("", text)) or not text else []
