"""What `Llama.model` and `Llama.ctx` give, in place of llama.cpp's pointers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from surefoot.errors import InvalidArgumentError

if TYPE_CHECKING:
    from surefoot.llama import Llama


@dataclass(frozen=True)
class ModelHandle:
    """Only the low-level calls of `surefoot.llama_cpp` can use it."""

    _llm: "Llama"


@dataclass(frozen=True)
class ContextHandle:
    """Only the low-level calls of `surefoot.llama_cpp` can use it."""

    _llm: "Llama"


def owner(handle: object, kind: type[ModelHandle | ContextHandle]) -> "Llama":
    if not isinstance(handle, kind):
        wanted = "llm.model" if kind is ModelHandle else "llm.ctx"
        raise InvalidArgumentError(f"This call takes {wanted}, not {type(handle).__name__}")
    return handle._llm
