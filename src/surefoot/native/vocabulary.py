"""The engine's vocabulary: words to tokens, and the bytes that each token stands for."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from ctypes import c_int32, c_int64, c_void_p, string_at

import numpy as np

from surefoot.native import abi
from surefoot.native.handles import Handle
from surefoot.native.library import engine
from surefoot.native.model_file import ModelFile

TokenType = abi.Token


class Vocabulary:
    def __init__(self, file: ModelFile) -> None:
        pointer = c_void_p()
        engine().sf_vocab_load(file.handle.pointer, pointer)
        self._handle = Handle(pointer, engine().sf_vocab_free)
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

    def encode(self, words: Sequence[bytes], *, whole_words: bool = False) -> list[int]:
        text = b"".join(words)
        sizes = np.fromiter(map(len, words), np.int64, len(words))
        tokens = (c_int32 * (3 * len(text)))()
        count = c_int64()
        engine().sf_vocab_encode(
            self._handle.pointer,
            text,
            (c_int64 * len(words)).from_buffer(sizes.data),
            len(words),
            whole_words,
            tokens,
            len(tokens),
            count,
        )
        return tokens[: count.value]
