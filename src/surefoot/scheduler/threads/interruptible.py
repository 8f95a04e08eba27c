"""Keeps Ctrl-C prompt where even the smallest call to the engine is slow.

Python runs signal handlers only on the main thread, and only between native calls. So a call that
may be long is made from a passing thread, while the main thread waits for it or for a signal.
"""

import threading
import time

from surefoot.native.context import Context, Outputs, Row
from surefoot.util.interrupts import WAIT_SECONDS, start_thread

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

    def decode(self, rows: list[Row]) -> Outputs:
        """When this raises, the engine is idle again."""
        started = time.perf_counter()
        is_long = len(rows) * self._seconds_per_row > LONG_CALL_SECONDS
        is_long |= self._is_split and len(rows) > _MOST_ROWS_OF_A_SHORT_SPLIT_CALL
        if is_long and threading.current_thread() is threading.main_thread():
            outputs = _Errand(self._context, rows).result()
        else:
            outputs = self._context.decode(rows)
        self._seconds_per_row = (time.perf_counter() - started) / len(rows)
        return outputs


class _Errand:
    def __init__(self, context: Context, rows: list[Row]) -> None:
        self._context = context
        self._rows = rows
        self._outcome: list[Outputs | BaseException] = []
        self._is_called_off = False
        self._in_engine = threading.Lock()
        self._unfinished = threading.Lock()

    def result(self) -> Outputs:
        self._unfinished.acquire()
        try:
            if not start_thread(self._run):
                return self._context.decode(self._rows)
            while not self._unfinished.acquire(timeout=WAIT_SECONDS):
                pass
        except BaseException:
            self._call_off()
            raise
        if isinstance(outcome := self._outcome.pop(), BaseException):
            raise outcome
        return outcome

    def _run(self) -> None:
        with self._in_engine:
            try:
                if not self._is_called_off:
                    self._outcome.append(self._context.decode(self._rows))
            except BaseException as error:
                self._outcome.append(error)
        self._unfinished.release()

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
