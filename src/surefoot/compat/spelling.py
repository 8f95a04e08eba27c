"""A token as its file writes it, from the bytes that it stands for."""

import functools

from surefoot.model.model import Model
from surefoot.native.vocabulary import TokenType


def stored_text(model: Model, token: int) -> str:
    [token] = model.tokenizer.checked([token])
    vocabulary = model.tokenizer._vocabulary
    piece, kind = vocabulary.piece(token), vocabulary.types[token]
    if kind == TokenType.BYTE:
        return f"<0x{piece[0]:02X}>"
    if kind != TokenType.NORMAL:
        return piece.decode(errors="replace")
    if model.metadata.get("tokenizer.ggml.model") == "gpt2":
        return piece.decode("latin-1").translate(_stand_ins())
    return piece.decode(errors="replace").replace(" ", "\u2581")


@functools.cache
def _stand_ins() -> dict[int, int]:
    """Byte-level BPE writes the bytes that Latin-1 does not show as code points from 256 on."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return {byte: 256 + index for index, byte in enumerate(hidden)}
