"""Keeps Ctrl-C prompt where even the smallest call to the engine is slow.

Python runs signal handlers only on the main thread, and only between native calls. So a call that
may be long is made from a passing thread, while the main thread waits for it or for a signal.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from surefoot.native.context import Context, ImageRows, Outputs, Row
from surefoot.util.interrupts import on_passing_thread, start_thread

T = TypeVar("T")

# Calls are sized to less than half of this, unless the model is too large, or split between the CPU
# and a GPU, or an encoder's input is too long.
LONG_CALL_SECONDS = 0.5
# Before any call has been timed: a large model on a small machine.
_ASSUMED_SECONDS_PER_ROW = 0.1
# Split between the CPU and a GPU, a larger call says nothing of how long one of this size takes.
_MOST_ROWS_OF_A_SHORT_SPLIT_CALL = 64


class InterruptibleDecoder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._seconds_per_row = _ASSUMED_SECONDS_PER_ROW
        self._is_split = context.call_sizes()[0] > 0

    def decode(self, rows: list[Row], images: list[ImageRows] | None = None) -> Outputs:
        """When this raises, the engine is idle again."""
        started = time.perf_counter()
        is_long = len(rows) * self._seconds_per_row > LONG_CALL_SECONDS
        is_long |= self._is_split and len(rows) > _MOST_ROWS_OF_A_SHORT_SPLIT_CALL
        decode = partial(self._context.decode, images=images) if images else self._context.decode
        outputs = interruptibly(self._context, partial(decode, rows)) if is_long else decode(rows)
        self._seconds_per_row = (time.perf_counter() - started) / len(rows)
        return outputs


def interruptibly(context: Context, call: Callable[[], T]) -> T:
    """For a call that `context.cancel` ends. When this raises, the engine is idle again."""
    is_main = threading.current_thread() is threading.main_thread()
    return _Errand(context, call).result() if is_main else call()


class _Errand(Generic[T]):
    def __init__(self, context: Context, call: Callable[[], T]) -> None:
        self._context = context
        self._call = call
        self._is_called_off = False
        self._in_engine = threading.Lock()

    def result(self) -> T:
        try:
            outcome = on_passing_thread(self._run, start_thread)
        except BaseException:
            self._call_off()
            raise
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _run(self) -> T | BaseException:
        """It returns a failure, so that only an interrupt is raised in the wait."""
        with self._in_engine:
            try:
                return InterruptedError() if self._is_called_off else self._call()
            except BaseException as error:
                return error

    def _call_off(self) -> None:
        """The engine stops at its next layer. Another interrupt meanwhile changes nothing."""
        self._is_called_off = True
        while True:
            try:
                self._context.cancel()
                with self._in_engine:
                    self._context.resume()
                return
            except BaseException:
                pass
