"""Keeps a JSON object from having a key twice, which no grammar can.

A reader keeps only the last of the two, so the object loses a value and has too few properties.
The strings and numbers in an array of unique items count as its keys.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from surefoot.util.lazy import lazy_property

if TYPE_CHECKING:
    from surefoot.grammar.sets import Positions, Sets

_QUOTE, _BACKSLASH, _COMMA, _BRACE, _BRACKET = b'"\\,{['
_IN_NUMBERS = frozenset(b"0123456789+-.Ee")
_BETWEEN_STRINGS = frozenset(b" \t\r\n:aflnrstu") | _IN_NUMBERS
_NUMBER = re.compile(rb"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,4})?")
_NUMBER_ENDING = re.compile(rb"([0-9]*)(?:\s+$|\s*[,\]])")


class _Container(NamedTuple):
    keys: frozenset[bytes | Decimal] | None  # An array has none, unless it is a set.
    outer: "_Container | None"
    is_array: bool
    positions: "Positions"
    inner: "Positions"  # Of its items, or of its latest member.


class Place(NamedTuple):
    """In a reply. Prose may surround its JSON, so whatever is not JSON starts the search anew."""

    sets: "Sets | None" = None
    container: _Container | None = None
    is_at_key: bool = False
    in_string: bool = False
    is_escaped: bool = False
    key: bytes = b""  # So far.
    has_repeated: bool = False  # Within the last piece.

    def after(self, piece: bytes) -> "Place":
        sets, container, is_at_key, in_string, is_escaped, key, _ = (
            self if piece else Place(self.sets)
        )
        has_repeated = False
        for byte in piece:
            if container and in_string and byte >= 0x20:
                if is_escaped or byte != _QUOTE:
                    is_escaped = byte == _BACKSLASH and not is_escaped
                    key += bytes([byte] * is_at_key)
                    continue
                if is_at_key and container.keys is not None:
                    has_repeated |= key in container.keys
                    container = container._replace(keys=container.keys | {key})
                    if sets and not container.is_array:
                        container = container._replace(inner=sets.member(container.positions, key))
                in_string, is_at_key, key = False, False, b""
            elif byte == _BRACE or (byte == _BRACKET and (container or sets)):
                container = _opened(sets, container, is_array=byte == _BRACKET)
                is_at_key, key = container.keys is not None, b""
            elif container is None:
                continue
            elif byte in b"}]":
                container, is_at_key, key = container.outer, False, b""
            elif byte == _COMMA:
                if container.keys is not None and (number := _number(key)) is not None:
                    container = container._replace(keys=container.keys | {number})
                is_at_key, key = container.keys is not None, b""
            elif byte == _QUOTE:
                in_string, key = True, b""
            elif in_string or byte not in _BETWEEN_STRINGS:
                container, in_string, is_escaped = None, False, False
            elif is_at_key and container.is_array and byte in _IN_NUMBERS:
                key += bytes([byte])
        return Place(sets, container, is_at_key, in_string, is_escaped, key, has_repeated)


def _opened(sets: "Sets | None", outer: _Container | None, *, is_array: bool) -> _Container:
    positions = outer.inner if outer else frozenset({0})
    has_keys = not is_array or (sets is not None and sets.has_set(positions))
    inner = sets.items(positions) if sets and is_array else frozenset()
    return _Container(frozenset() if has_keys else None, outer, is_array, positions, inner)


def _number(text: bytes) -> Decimal | None:
    return Decimal(text.decode()) if _NUMBER.fullmatch(text) else None


class KeyEndings:
    """A vocabulary's tokens, by each text that they hold before a quotation mark."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._pieces = pieces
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
        texts = {key for key in keys if isinstance(key, bytes)}
        endings = self._tokens.keys() & texts
        if place.in_string and place.is_at_key:
            endings |= {key[len(place.key) :] for key in texts if key.startswith(place.key)}
        tokens = [
            token
            for ending in endings
            for token, piece in self._tokens.get(ending, {}).items()
            if place.after(piece).has_repeated
        ]
        if place.is_at_key and not place.in_string and len(texts) < len(keys):
            for digits, ending_there in self._number_endings.items():
                tokens += ending_there if _number(place.key + digits) in keys else ()
        return tokens

    @lazy_property
    def _number_endings(self) -> dict[bytes, list[int]]:
        """The tokens that end a number, by the digits that they first add to it."""
        tokens = defaultdict(list)
        for token, piece in enumerate(self._pieces):
            if found := _NUMBER_ENDING.match(piece):
                tokens[found[1]].append(token)
        return tokens
