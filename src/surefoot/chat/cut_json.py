"""Reads the arguments of an earlier call, which a limit on tokens may have cut off."""

import json
import re
from collections.abc import Iterator
from typing import Any

from surefoot.util.interrupts import suppress

_TOKEN = re.compile(r'"(?:[^"\\]+|\\u\w{4}|\\[^u])*(")?|[{}\[\],]', re.DOTALL)
_CLOSERS = {"{": "}", "[": "]"}


def arguments_in(text: str) -> dict[str, Any]:
    """A client sends its history again at every turn, so a refusal would end the conversation.

    Text that is no object, nor the start of one, is kept as the one argument `arguments`.
    """
    for candidate in _completions(text):
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(candidate, strict=False), dict):
                return value
    return {"arguments": text} if text.strip() not in ("", "null") else {}


def _completions(text: str) -> Iterator[str]:
    """As it is; with all that is open closed; and likewise without its unfinished last member."""
    yield text
    closers: list[str] = []
    body, member_start = text, 0
    for token in _TOKEN.finditer(text):
        if token[0] in _CLOSERS:
            closers.append(_CLOSERS[token[0]])
            member_start = token.end()
        elif token[0] in "}]":
            del closers[-1:]
            member_start = token.end()
        elif token[0] == ",":
            member_start = token.start()
        elif not token[1]:
            body = text[: token.end()] + '"'
            break
    ending = "".join(reversed(closers))
    yield body + ending
    if re.fullmatch(
        r',?\s*("[^"]*"?\s*:?\s*)?([-+.\deE]*|t|tru?|f|fa|fals?|n|nul?)', text[member_start:]
    ):
        yield text[:member_start] + ending
