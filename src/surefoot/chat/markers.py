"""Tells the special tokens that a template writes from those that a message merely spells.

Before rendering, a string of digits goes in after the first character of each marker in the
conversation. Digits pass unchanged through whatever a template does to text, such as `tojson` and
`upper`. Afterwards they come out again, and say where no special token may start.
"""

import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from surefoot.errors import InvalidArgumentError
from surefoot.text.alternatives import any_of
from surefoot.text.tokenizer import NO_TOKEN, Tokenizer, to_bytes
from surefoot.util.lazy import lazy_property
from surefoot.util.unicode import mended

_GUARD = str(secrets.randbelow(9 * 10**29) + 10**29)

# Other user-defined tokens are ordinary text: runs of spaces, words, and Gemma's HTML tags.
_BRACKETED = re.compile(r"<.+>|\[.+\]|◁.+▷")
_HTML_TAG = re.compile(
    r"</?(a|b|blockquote|body|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|s|span|strong"
    r"|sub|sup|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)


class Markers:
    """The tokens of a vocabulary that give a conversation its structure."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.bos = self._text_of(tokenizer.bos)
        self.eos = self._text_of(tokenizer.eos)
        self._tokens: dict[str, int] = {}
        self._visible: set[str] = set()
        for piece, token in tokenizer.special_tokens.items():
            text = piece.decode(errors="surrogateescape")
            if not tokenizer.piece(token):
                self._tokens[text] = token
            elif _BRACKETED.fullmatch(text) and not _HTML_TAG.fullmatch(text):
                self._tokens[text] = token
                self._visible.add(text)

    def token(self, text: str) -> int | None:
        return self._tokens.get(text)

    def split(self, text: str) -> list[str | int]:
        """Into control tokens and the texts between them."""
        parts: list[str | int] = []
        start = 0
        for marker in self._marker.finditer(text):
            if marker[0] not in self._visible:
                parts += text[start : marker.start()], self._tokens[marker[0]]
                start = marker.end()
        return [part for part in (*parts, text[start:]) if part != ""]

    def control_tokens(self, texts: Iterable[str]) -> frozenset[int]:
        """All that they hold."""
        return frozenset(p for text in texts for p in self.split(text) if isinstance(p, int))

    def tokens(self, texts: Iterable[str]) -> frozenset[int]:
        return frozenset(self._tokens[text] for text in texts if text in self._tokens)

    def guard(self, value: Any, *, thorough: bool = False, is_reply: bool = False) -> Any:
        """A copy in which no string spells a marker.

        `thorough` guards every character that a marker could start with, in case the template
        makes one by joining strings or by cutting something out of them. Replies spell out
        user-defined tokens such as `<think>`, so with `is_reply` those stay tokens.
        """

        def guarded(start: re.Match[str]) -> str:
            marker = self._marker.match(start.string, start.start())
            needs_guard = not (is_reply and marker[0] in self._visible) if marker else thorough
            return start[0] + _GUARD if needs_guard else start[0]

        try:
            return _map_strings(value, lambda text: self._first_character.sub(guarded, text))
        except RecursionError:
            raise InvalidArgumentError("A message or a tool is nested too deeply") from None

    def tokenize(
        self, prompt: str, *, has_bos: bool = False, limit: int | None = None
    ) -> list[int]:
        """With one BOS where the model expects one, unless `has_bos` leaves that to the prompt.
        A long text that passes `limit` raises."""
        tokenizer, tokens = self._tokenizer, self.tokenize_part(prompt, limit, is_first=True)
        while tokens[:2] == [tokenizer.bos] * 2:
            del tokens[0]
        has_bos |= bool(self.bos) and prompt.lstrip().startswith(self.bos)
        return tokens if has_bos else tokenizer.with_bos(tokens)

    def tokenize_part(self, prompt: str, limit: int | None, *, is_first: bool) -> list[int]:
        """Of a prompt that pictures divide."""
        text = unguarded(prompt := mended(prompt))
        literal = set()
        characters = size = 0
        for part in prompt.split(_GUARD)[:-1]:
            characters += len(part)
            size += len(to_bytes(part))
            if part and self._marker.match(text, characters - 1):
                literal.add(size - len(to_bytes(part[-1])))
        return self._tokenizer.tokenize(
            text, add_bos=False, special=True, literal=literal, limit=limit, is_first=is_first
        )

    @lazy_property
    def _marker(self) -> re.Pattern[str]:
        return re.compile(any_of(self._tokens))

    @lazy_property
    def _first_character(self) -> re.Pattern[str]:
        return re.compile(any_of({text[0] for text in self._tokens}))

    def _text_of(self, token: int) -> str:
        piece = b"" if token == NO_TOKEN else self._tokenizer.piece(token, special=True)
        return piece.decode(errors="replace")


def unguarded(text: str) -> str:
    return text.replace(_GUARD, "")


def without_spelling(value: Any, marker: str) -> Any:
    """A copy in which no string spells that one, even if it is no token of the vocabulary."""
    return _map_strings(value, lambda text: text.replace(marker, marker[0] + _GUARD + marker[1:]))


def guarded_length(text: str) -> int:
    """About what it comes to once it is thoroughly guarded."""
    return len(text) + len(_GUARD) * (text.count("<") + text.count("["))


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {_map_strings(k, change): _map_strings(v, change) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, change) for item in value]
    return value
