"""BERT's normalizing, before WordPiece, which cuts it at spaces and ASCII punctuation."""

import re
import unicodedata

import numpy as np

_IDEOGRAPHS = (
    range(0x3400, 0x4DC0),
    range(0x4E00, 0xA000),
    range(0xF900, 0xFB00),
    range(0x20000, 0x2A6E0),
    range(0x2A700, 0x2B820),
    range(0x2B920, 0x2CEB0),
    range(0x2F800, 0x2FA20),
)
_DROPPED_CATEGORIES = ("Cc", "Cf", "Co")

_ASCII_CONTROLS = bytes([*range(0x20), 0x7F]).translate(None, b"\t\n\r")
_BEYOND_ASCII = re.compile("[^\0-\x7f][^A-Za-z]*")

# Beyond this many bytes that continue a character, and one for every eight, arrays are faster.
_MANY_CONTINUATIONS = 1000


class BertNormalizer(dict[int, str]):
    """Each character is rewritten on its own, so this is a table for `str.translate`, filled as
    characters turn up. Normalizing whole strings would be quadratic in a run of accents."""

    def __init__(self, *, lowercases: bool, strips_accents: bool) -> None:
        self._lowercases = lowercases
        self._strips_accents = strips_accents
        spaced = bytes.maketrans(b"\t\n\r", b"   ")
        self._ascii_table = spaced.lower() if lowercases else spaced

    def normalize(self, text: bytes) -> bytes:
        # A table of bytes is many times faster, so this one gets only the stretches that need it.
        if not text.isascii():
            characters = text.decode(errors="ignore")
            if len(text) - len(characters) > max(_MANY_CONTINUATIONS, len(characters) // 8):
                text = self._rewrite_all(characters)
            else:
                text = _BEYOND_ASCII.sub(lambda run: run[0].translate(self), characters).encode()
        return text.translate(self._ascii_table, _ASCII_CONTROLS)

    def _rewrite_all(self, characters: str) -> bytes:
        """Pads each character's result with NULs, which go with the other ASCII controls."""
        codes = np.frombuffer(characters.encode("utf-32-le"), "<u4")
        is_present = np.zeros(codes.max() + 1, bool)
        is_present[codes] = True
        present = np.flatnonzero(is_present)
        places = np.empty(len(is_present), np.int32)
        places[present] = np.arange(len(present))
        rewritten = np.array([self[code].encode() for code in present.tolist()])
        return rewritten.take(places.take(codes)).tobytes()

    def __missing__(self, code: int) -> str:
        self[code] = rewritten = self._rewrite(chr(code))
        return rewritten

    def _rewrite(self, character: str) -> str:
        category = unicodedata.category(character)
        if character in "\t\n\r" or category.startswith("Z"):
            return " "
        if category in _DROPPED_CATEGORIES or character == "\N{REPLACEMENT CHARACTER}":
            return ""
        text = character
        if self._strips_accents:
            parts = unicodedata.normalize("NFD", text)
            text = "".join(part for part in parts if unicodedata.category(part) != "Mn")
        if self._lowercases:
            text = text.lower()
        if any(ord(character) in block for block in _IDEOGRAPHS):
            return f" {text} "
        return "".join(f" {part} " if _is_punctuation(part) else part for part in text)


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
