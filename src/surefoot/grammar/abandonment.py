"""Lets slow preparation, such as compiling a grammar, stop once nobody waits for its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_abandoned: ContextVar[Callable[[], bool]] = ContextVar("is_abandoned", default=bool)


class Abandoned(BaseException):
    """No `Exception`, so that nothing takes it for a fault of the input and tries another way."""


@contextmanager
def abandoned_when(is_abandoned: Callable[[], bool]) -> Iterator[None]:
    """For this thread, within the block."""
    token = _is_abandoned.set(is_abandoned)
    try:
        yield
    finally:
        _is_abandoned.reset(token)


def stop_if_abandoned() -> None:
    if _is_abandoned.get()():
        raise Abandoned
