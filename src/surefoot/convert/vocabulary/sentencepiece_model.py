"""Reading tokenizer.model. It is a protocol buffer, of which few enough fields matter to do
without a library."""

import struct
from collections.abc import Iterator
from pathlib import Path

from gguf import TokenType

from surefoot.convert.documents import read_bytes, reading
from surefoot.convert.vocabulary.tokens import Token, Vocabulary, sentencepiece_vocabulary
from surefoot.errors import UnsupportedModelError

# Field numbers in SentencePiece's ModelProto and the messages inside it.
_PIECES, _TRAINER_SPEC, _NORMALIZER_SPEC = 1, 2, 3
_PIECE_TEXT, _PIECE_SCORE, _PIECE_TYPE = 1, 2, 3
_TRAINER_MODEL_TYPE = 3
_NORMALIZER_ADD_DUMMY_PREFIX = 3
_BPE_MODEL = b"\x02"

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
_LONGEST_VARINT = 10


def read_sentencepiece_model(path: Path) -> Vocabulary:
    with reading(path):
        fields = list(_fields(read_bytes(path)))
        pieces = [_piece(value) for number, value in fields if number == _PIECES]
        sections = dict(fields)
        if _TRAINER_SPEC not in sections:
            raise ValueError("it is no complete SentencePiece model")
        trainer = dict(_fields(sections[_TRAINER_SPEC]))
        normalizer = dict(_fields(sections.get(_NORMALIZER_SPEC, b"")))
    if trainer.get(_TRAINER_MODEL_TYPE) != _BPE_MODEL:
        raise UnsupportedModelError(
            f"{path} is a Unigram, word or character model; only BPE is read from this file, and "
            "Unigram from a tokenizer.json"
        )
    adds_space = normalizer.get(_NORMALIZER_ADD_DUMMY_PREFIX) != b"\x00"
    return sentencepiece_vocabulary(dict(enumerate(pieces)), adds_space=adds_space)


def _piece(message: bytes) -> Token:
    fields = dict(_fields(message))
    score = fields.get(_PIECE_SCORE, bytes(4))
    if len(score) != 4:
        raise ValueError("a score is no float")
    # GGUF numbers its token types as SentencePiece does.
    kind = TokenType(fields.get(_PIECE_TYPE, b"\x01")[0])
    return Token(fields[_PIECE_TEXT].decode(), kind, struct.unpack("<f", score)[0])


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each field's number and undecoded value."""
    position = 0
    while position < len(message):
        tag, start = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, position = _varint(message, start)
        elif wire_type == _SIZED:
            size, start = _varint(message, start)
            position = start + size
        elif wire_type in _FIXED_BYTES:
            position = start + _FIXED_BYTES[wire_type]
        else:
            raise ValueError("it is no SentencePiece model")
        if position > len(message):
            raise ValueError("it is cut off")
        yield number, message[start:position]


def _varint(message: bytes, start: int) -> tuple[int, int]:
    """Return the value and the position after it."""
    value = 0
    for index, byte in enumerate(message[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("it is cut off")
