"""What `Llama.model` and `Llama.ctx` give, in place of llama.cpp's pointers."""

from dataclasses import dataclass

from surefoot.compat.facade import Facade
from surefoot.errors import InvalidArgumentError


@dataclass(frozen=True)
class ModelHandle:
    """Only the low-level calls of `surefoot.llama_cpp` can use it."""

    llm: Facade


@dataclass(frozen=True)
class ContextHandle:
    """Only the low-level calls of `surefoot.llama_cpp` can use it."""

    llm: Facade


def owner(handle: object, kind: type[ModelHandle | ContextHandle]) -> Facade:
    if not isinstance(handle, kind):
        wanted = "llm.model" if kind is ModelHandle else "llm.ctx"
        raise InvalidArgumentError(f"This call takes {wanted}, not {type(handle).__name__}")
    return handle.llm
