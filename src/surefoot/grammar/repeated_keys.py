"""Keeps a JSON object from having a key twice, which no grammar can.

A reader keeps only the last of the two, so the object loses a value and has too few properties.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_QUOTE, _BACKSLASH, _COMMA, _BRACE, _BRACKET = b'"\\,{['
_BETWEEN_STRINGS = frozenset(b" \t\r\n:0123456789+-.Eaeflnrstu")


class _Container(NamedTuple):
    keys: frozenset[bytes] | None  # An array has none.
    outer: "_Container | None"


class Place(NamedTuple):
    """In a reply. Prose may surround its JSON, so whatever is not JSON starts the search anew."""

    container: _Container | None = None
    is_at_key: bool = False
    in_string: bool = False
    is_escaped: bool = False
    key: bytes = b""  # So far.
    has_repeated: bool = False  # Within the last piece.

    def after(self, piece: bytes) -> "Place":
        container, is_at_key, in_string, is_escaped, key, _ = self if piece else Place()
        has_repeated = False
        for byte in piece:
            if container and in_string and byte >= 0x20:
                if is_escaped or byte != _QUOTE:
                    is_escaped = byte == _BACKSLASH and not is_escaped
                    key += bytes([byte] * is_at_key)
                    continue
                if is_at_key and container.keys is not None:
                    has_repeated |= key in container.keys
                    container = _Container(container.keys | {key}, container.outer)
                in_string = is_at_key = False
            elif byte == _BRACE:
                container, is_at_key = _Container(frozenset(), container), True
            elif container is None:
                continue
            elif byte == _BRACKET:
                container, is_at_key = _Container(None, container), False
            elif byte in b"}]":
                container, is_at_key = container.outer, False
            elif byte == _COMMA:
                is_at_key = container.keys is not None
            elif byte == _QUOTE:
                in_string, key = True, b""
            elif in_string or byte not in _BETWEEN_STRINGS:
                container, in_string, is_escaped = None, False, False
        return Place(container, is_at_key, in_string, is_escaped, key, has_repeated)


class KeyEndings:
    """A vocabulary's tokens, by each text that they hold before a quotation mark."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._tokens: dict[bytes, dict[int, bytes]] = defaultdict(dict)
        for token, piece in enumerate(pieces):
            if _QUOTE in piece:
                for end in (at for at, byte in enumerate(piece) if byte == _QUOTE):
                    for text in (piece[:end], piece[:end].rpartition(b'"')[2]):
                        self._tokens[text][token] = piece

    def repeating(self, place: Place) -> list[int]:
        """The tokens that would end a key which the open object has already."""
        if not place.container or not (keys := place.container.keys):
            return []
        endings = self._tokens.keys() & keys
        if place.in_string and place.is_at_key:
            endings |= {key[len(place.key) :] for key in keys if key.startswith(place.key)}
        return [
            token
            for ending in endings
            for token, piece in self._tokens.get(ending, {}).items()
            if place.after(piece).has_repeated
        ]
