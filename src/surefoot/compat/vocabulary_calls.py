"""llama.cpp's C functions for vocabularies, which constraint libraries call."""

import ctypes
import itertools
import weakref
from typing import Any, NewType

from surefoot.compat import constants
from surefoot.compat.handles import ModelHandle, integer, owner
from surefoot.errors import InvalidArgumentError, StateError
from surefoot.native.vocabulary import TokenType
from surefoot.text.tokenizer import Tokenizer

__all__ = [
    "llama_model_get_vocab",
    "llama_token",
    "llama_token_get_attr",
    "llama_token_to_piece",
    "llama_tokenize",
    "llama_vocab_bos",
    "llama_vocab_eos",
    "llama_vocab_get_attr",
    "llama_vocab_is_eog",
    "llama_vocab_n_tokens",
    "llama_vocab_p",
]

# A number, because llguidance takes it for a pointer and passes it back through C.
llama_vocab_p = NewType("llama_vocab_p", int)
llama_token = ctypes.c_int32

_ATTRIBUTES = {
    TokenType.UNKNOWN: constants.LLAMA_TOKEN_ATTR_UNKNOWN,
    TokenType.UNUSED: constants.LLAMA_TOKEN_ATTR_UNUSED,
    TokenType.NORMAL: constants.LLAMA_TOKEN_ATTR_NORMAL,
    TokenType.CONTROL: constants.LLAMA_TOKEN_ATTR_CONTROL,
    TokenType.USER_DEFINED: constants.LLAMA_TOKEN_ATTR_USER_DEFINED,
    TokenType.BYTE: constants.LLAMA_TOKEN_ATTR_BYTE,
}

_fresh_numbers = itertools.count(1)
_numbers: weakref.WeakKeyDictionary[Tokenizer, int] = weakref.WeakKeyDictionary()
_tokenizers: weakref.WeakValueDictionary[int, Tokenizer] = weakref.WeakValueDictionary()


def llama_model_get_vocab(model: ModelHandle, /) -> llama_vocab_p:
    tokenizer = owner(model, ModelHandle)._model.tokenizer
    number = _numbers.setdefault(tokenizer, next(_fresh_numbers))
    _tokenizers[number] = tokenizer
    return llama_vocab_p(number)


def llama_vocab_n_tokens(vocab: llama_vocab_p, /) -> int:
    return _tokenizer(vocab).size


def llama_vocab_bos(vocab: llama_vocab_p, /) -> int:
    return _tokenizer(vocab).bos


def llama_vocab_eos(vocab: llama_vocab_p, /) -> int:
    return _tokenizer(vocab).eos


def llama_vocab_is_eog(vocab: llama_vocab_p, token: int, /) -> bool:
    return integer(token) in _tokenizer(vocab).end_tokens


def llama_vocab_get_attr(vocab: llama_vocab_p, token: int, /) -> int:
    tokenizer = _tokenizer(vocab)
    [token] = tokenizer.checked([integer(token)])
    return _ATTRIBUTES[TokenType(tokenizer._vocabulary.types[token])]


llama_token_get_attr = llama_vocab_get_attr


def llama_token_to_piece(
    vocab: llama_vocab_p, token: int, buf: Any, length: int, lstrip: int, special: bool, /
) -> int:
    """Gives the number of bytes written, or minus the number needed."""
    tokenizer = _tokenizer(vocab)
    [token] = tokenizer.checked([integer(token)])
    piece = tokenizer.piece(token, special=bool(special))
    spaces = len(piece) - len(piece.lstrip(b" "))
    piece = piece[min(spaces, max(0, integer(lstrip))) :]
    return _write(piece, len(piece), buf, length)


def llama_tokenize(
    vocab: llama_vocab_p,
    text: bytes,
    text_len: int,
    tokens: Any,
    n_tokens_max: int,
    add_special: bool,
    parse_special: bool,
    /,
) -> int:
    """Gives the number of tokens written, or minus the number needed."""
    ids = _tokenizer(vocab).tokenize(
        text[: integer(text_len)], add_bos=bool(add_special), special=bool(parse_special)
    )
    return _write(bytes((llama_token * len(ids))(*ids)), len(ids), tokens, n_tokens_max)


def _tokenize_for_c(vocab: llama_vocab_p, text: int, text_len: int, *rest: Any) -> int:
    # An exception cannot cross C, and would leave the result undefined.
    if vocab not in _tokenizers:
        return 0
    return llama_tokenize(vocab, ctypes.string_at(text, text_len), text_len, *rest)


_pointer, _count, _flag = ctypes.c_void_p, ctypes.c_int32, ctypes.c_bool
c_tokenize = ctypes.CFUNCTYPE(_count, _pointer, _pointer, _count, _pointer, _count, _flag, _flag)(
    _tokenize_for_c
)


def _tokenizer(vocab: llama_vocab_p) -> Tokenizer:
    if not isinstance(vocab, int):
        raise InvalidArgumentError("This call takes the result of llama_model_get_vocab(llm.model)")
    if (tokenizer := _tokenizers.get(vocab)) is None:
        raise StateError("The vocabulary's model is closed")
    return tokenizer


def _write(data: bytes, count: int, destination: Any, room: int) -> int:
    if count > integer(room):
        return -count
    is_short = isinstance(destination, ctypes.Array) and ctypes.sizeof(destination) < len(data)
    if data and (is_short or not destination or isinstance(destination, bytes | str)):
        raise InvalidArgumentError(f"The buffer must be a ctypes array of {count} items or more")
    ctypes.memmove(destination, data, len(data))
    return count
