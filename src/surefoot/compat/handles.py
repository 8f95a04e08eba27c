"""What `Llama.model` and `Llama.ctx` give, in place of llama.cpp's pointers."""

from dataclasses import dataclass

from surefoot.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class ModelHandle:
    """Only the low-level calls of `surefoot.llama_cpp` can use it."""

    _tokenizer: Tokenizer
    _metadata: dict[str, str]


@dataclass(frozen=True)
class ContextHandle:
    """Only the low-level calls of `surefoot.llama_cpp` can use it."""

    _model: ModelHandle
    _context_length: int
