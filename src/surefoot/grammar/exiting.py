"""Keeps daemon threads out of llguidance while Python exits.

Python ends such a thread where it next takes the GIL, and within Rust that crashes the process.
"""

import atexit
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

_threads_inside: set[int] = set()
_exiting_thread: int | None = None


def delays_exit(function: Callable[_P, _T], *, caller: int | None = None) -> Callable[_P, _T]:
    """Exit waits for calls in progress. After that, a call ends its thread in silence, unless that
    is the exiting one or works for it as its `caller`. Such calls must not nest."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        me = threading.get_ident()
        try:
            _threads_inside.add(me)
            if _exiting_thread is not None and _exiting_thread not in (me, caller):
                raise SystemExit
            return function(*args, **kwargs)
        finally:
            _threads_inside.discard(me)

    return call


@atexit.register
def _wait_for_calls() -> None:
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    while _threads_inside - {_exiting_thread}:
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads_inside.clear)
