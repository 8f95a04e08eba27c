"""llama.cpp's C functions for vocabularies, which constraint libraries call."""

import itertools
import weakref
from typing import Any, NewType

from surefoot.compat import constants
from surefoot.compat.handles import ModelHandle, owner
from surefoot.errors import InvalidArgumentError, StateError
from surefoot.native.c_values import Int32, int32_bytes, integer, tokenize_callback, write_items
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
llama_token = Int32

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
    tokenizer = owner(model, ModelHandle).core_model.tokenizer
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
    return write_items(piece, len(piece), buf, length)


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
    return write_items(int32_bytes(ids), len(ids), tokens, n_tokens_max)


def _tokenize_for_c(vocab: llama_vocab_p, *rest: Any) -> int:
    # An exception cannot cross C, and would leave the result undefined.
    return llama_tokenize(vocab, *rest) if vocab in _tokenizers else 0


c_tokenize = tokenize_callback(_tokenize_for_c)


def _tokenizer(vocab: llama_vocab_p) -> Tokenizer:
    if not isinstance(vocab, int):
        raise InvalidArgumentError("This call takes the result of llama_model_get_vocab(llm.model)")
    if (tokenizer := _tokenizers.get(vocab)) is None:
        raise StateError("The vocabulary's model is closed")
    return tokenizer
