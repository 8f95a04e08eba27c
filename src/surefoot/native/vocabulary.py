"""The engine's vocabulary: words to tokens, and the bytes that each token stands for."""

import functools
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from ctypes import Array, byref, c_int32, c_int64, string_at

import numpy as np

from surefoot.native import abi
from surefoot.native.handles import Handle
from surefoot.native.library import engine
from surefoot.native.model_file import ModelFile

TokenType = abi.Token

_ONE = c_int64(1)
_pack_size = struct.Struct("q").pack


class Vocabulary:
    def __init__(self, file: ModelFile) -> None:
        self._handle = Handle(engine().sf_vocab_free)
        self._pointer = pointer = self._handle.pointer
        engine().sf_vocab_load(file.handle.pointer, pointer)
        # Without its prototype, whose conversions also take longer than a short text.
        self._bare_encode = engine()["sf_vocab_encode"]
        info = abi.VocabInfo()
        engine().sf_vocab_get_info(pointer, info)
        self.size: int = info.size
        self.types = bytearray(string_at(info.types, info.size))
        self._pieces = bytes(info.pieces)
        self._offsets = memoryview(string_at(info.offsets, 8 * (info.size + 1))).cast("q")

    def piece(self, token: int) -> bytes:
        return self._pieces[self._offsets[token] : self._offsets[token + 1]]

    def tokens_with_piece(self, piece: bytes) -> Iterator[int]:
        """Searches the joined pieces, which is far quicker than looking at each token."""
        at = -1
        while (at := self._pieces.find(piece, at + 1)) >= 0:
            token = bisect_right(self._offsets, at) - 1
            if self.piece(token) == piece:
                yield token

    def tokens_of_type(self, *types: TokenType) -> list[int]:
        found: list[int] = np.flatnonzero(
            np.isin(np.frombuffer(self.types, np.uint8), types)
        ).tolist()
        return found

    def encode(
        self, text: bytes, word_sizes: Sequence[int] | None = None, whole_words: bool = False
    ) -> list[int]:
        """The words lie end to end in `text`. Without sizes, it is one word."""
        if word_sizes is None:
            words, sizes = _ONE, _pack_size(len(text))
        else:
            words, sizes = c_int64(len(word_sizes)), struct.pack(f"{len(word_sizes)}q", *word_sizes)
        count = c_int64()
        array_type, room = _token_array(len(text).bit_length())  # Seldom more tokens than bytes.
        tokens = array_type()
        arguments = self._pointer, text, sizes, words, whole_words, tokens, room, byref(count)
        if self._bare_encode(*arguments):
            # Again, with as much room as it asked for, or to raise its error.
            tokens = (c_int32 * max(count.value, len(tokens)))()
            typed = (c_int64 * words.value).from_buffer_copy(sizes)
            engine().sf_vocab_encode(
                self._pointer, text, typed, words, whole_words, tokens, len(tokens), count
            )
        return tokens[: count.value]


@functools.cache
def _token_array(bits: int) -> "tuple[type[Array[c_int32]], c_int64]":
    """A type and its length. Making one for each length would take longer than a short text."""
    return c_int32 * (1 << bits), c_int64(1 << bits)
