"""The engine's vocabulary: words to tokens, and the bytes that each token stands for."""

import functools
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from ctypes import POINTER, Array, byref, c_int32, c_int64, string_at

import numpy as np
from numpy.typing import NDArray

from surefoot.native import abi
from surefoot.native.handles import Handle
from surefoot.native.library import engine
from surefoot.native.model_file import ModelFile

TokenType = abi.Token

_ONE = c_int64(1)
_RUN_LENGTH = 1 << 16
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

    def joined_pieces(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The bytes of all pieces, end to end, and the size of each."""
        return np.frombuffer(self._pieces, np.uint8), np.diff(self._offsets)

    def normal_tokens_starting(self, characters: bytes) -> dict[int, bytes]:
        """Those whose first byte is one of these, with their pieces."""
        offsets = np.asarray(self._offsets)
        firsts = np.frombuffer(self._pieces + b"\0", np.uint8)[offsets[:-1]]
        tokens = np.flatnonzero(np.logical_or.reduce([firsts == each for each in characters]))
        tokens = tokens[np.frombuffer(self.types, np.uint8)[tokens] == TokenType.NORMAL]
        spans = zip(offsets[tokens].tolist(), offsets[tokens + 1].tolist(), strict=True)
        return dict(zip(tokens.tolist(), [self._pieces[a:b] for a, b in spans], strict=True))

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

    def encode_in_runs(self, word: bytes) -> Iterator[list[int]]:
        """For a word of any length, since a list of millions of ints would take ten times as much
        memory as this array, of which only the part that is written takes any."""
        sizes, count = (c_int64 * 1)(len(word)), c_int64(len(word) + 1)
        for encode in (self._bare_encode, engine().sf_vocab_encode):  # As in `encode`.
            tokens = np.empty(max(count.value, len(word) + 1), np.int32)
            room, buffer = c_int64(len(tokens)), tokens.ctypes.data_as(POINTER(c_int32))
            if not encode(self._pointer, word, sizes, _ONE, False, buffer, room, byref(count)):
                break
        for start in range(0, count.value, _RUN_LENGTH):
            yield tokens[start : min(start + _RUN_LENGTH, count.value)].tolist()


@functools.cache
def _token_array(bits: int) -> "tuple[type[Array[c_int32]], c_int64]":
    """A type and its length. Making one for each length would take longer than a short text."""
    return c_int32 * (1 << bits), c_int64(1 << bits)
