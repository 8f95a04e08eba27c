"""A model calls a custom tool as a function of one string. Its caller gets just that string."""

import json
import re
from collections.abc import Iterator

from surefoot.chat.parsing.deltas import CallArguments, CallStart, Delta
from surefoot.util.unicode import mended

_OPENING = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*(?=\S)')
_UNIT = r"\\u[0-9a-fA-F]{4}"
# The first half of a surrogate pair waits for what follows it.
_WHOLE_CHARACTERS = re.compile(
    rf'(?:[^"\\]+|\\["\\/bfnrt]|(?!\\u[dD][89abAB]){_UNIT}|{_UNIT}(?:{_UNIT}|(?=[^\\]|\\[^u])))*'
)


class CustomInputs:
    def __init__(self) -> None:
        self._is_custom = self._has_opened = False
        self._unread = ""

    def unwrapped(self, deltas: list[Delta]) -> Iterator[Delta]:
        for delta in deltas:
            if isinstance(delta, CallStart):
                self._is_custom, self._has_opened, self._unread = delta.is_custom, False, ""
            if not (isinstance(delta, CallArguments) and self._is_custom):
                yield delta
            elif text := self._read(delta.text):
                yield CallArguments(delta.index, text)

    def _read(self, more: str) -> str:
        text = self._unread = self._unread + more
        if not self._has_opened:
            if not (opening := _OPENING.match(text)):
                return ""
            text = text[opening.end() :]
            if not text.startswith('"'):  # No grammar held it, so it comes whole at some point.
                return _other_value(self._unread)
            self._has_opened, text = True, text[1:]
        known = _WHOLE_CHARACTERS.match(text)
        assert known
        self._unread = text[known.end() :]
        return mended(json.loads(f'"{known[0]}"', strict=False))


def _other_value(arguments: str) -> str:
    try:
        return json.dumps(next(iter(json.loads(arguments).values())), ensure_ascii=False)
    except (json.JSONDecodeError, RecursionError):
        return ""
