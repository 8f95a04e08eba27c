"""Tells what a signal handler raised from what the interrupted code raised.

Python runs a handler on the main thread, between any two steps of whatever runs there, and its
exception may be of any class. That belongs to the main thread's call: code that swallows, renames
or passes on exceptions must let it through.
"""

import _signal  # type: ignore[import-not-found]  # Ten times as quick, without the enums.
import _thread
import contextlib
import functools
import importlib
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, ModuleType, TracebackType
from typing import TypeVar

T = TypeVar("T")

# On Windows, a signal does not end a wait.
WAIT_SECONDS = 0.05


def is_interrupt(error: BaseException | None) -> bool:
    if error is None or not _is_main_thread():
        return False
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return True
    return _has_handler(traceback.walk_tb(error.__traceback__))


def reraise_interrupt() -> None:
    """The first line of an `except` block that is meant for the code's own failures."""
    if (error := sys.exc_info()[1]) is not None and is_interrupt(error):
        raise error


def in_signal_handler() -> bool:
    return _is_main_thread() and _has_handler(traceback.walk_stack(inspect.currentframe()))


class suppress(contextlib.suppress):
    """As the standard one, but for interrupts."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        return bool(super().__exit__(kind, error, trace)) and not is_interrupt(error)


def shielded(action: Callable[[], T]) -> T:
    """For others' code, which an interrupt would leave in disorder, or which would swallow it. The
    main thread has it run on a passing one, and an interrupt ends only the wait for that."""
    return on_passing_thread(action, start_thread) if _is_main_thread() else action()


def imported(name: str) -> ModuleType:
    """A package whose import is interrupted stays broken, since its parts count as imported."""
    load = functools.partial(importlib.import_module, name)
    return load() if name in sys.modules else shielded(load)


def on_passing_thread(action: Callable[[], T], start: Callable[[Callable[[], None]], bool]) -> T:
    """Waits for it, or runs it here if `start` has no thread for it."""
    # No Thread or Future: Ctrl-C can land in the middle of their waits, and break their locks.
    results: list[T] = []
    errors: list[BaseException] = []
    (unfinished := threading.Lock()).acquire()

    def run() -> None:
        try:
            results.append(action())
        except BaseException as error:
            errors.append(error)
        unfinished.release()

    if not start(run):
        return action()
    while not unfinished.acquire(timeout=WAIT_SECONDS):
        pass
    if errors:
        raise errors.pop()
    return results.pop()


def start_thread(work: Callable[[], object]) -> bool:
    """False if the system has no more threads, or Python is exiting."""
    with suppress(RuntimeError):
        # An interrupt can land in the middle of `Thread.start`, and leave its locks held.
        _thread.start_new_thread(work, ())
        return True
    return False


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _has_handler(frames: Iterable[tuple[FrameType, int]]) -> bool:
    """A handler may take itself off, or delete its arguments, so either sign will do."""
    installed = {_code_of(each) for each in map(_signal.getsignal, range(1, _signal.NSIG))}
    return any(frame.f_code in installed or _was_given_its_caller(frame) for frame, _ in frames)


def _code_of(handler: object) -> CodeType | None:
    if not callable(handler):
        return None
    while isinstance(handler, functools.partial):
        handler = handler.func
    if not inspect.isroutine(handler):
        handler = type(handler).__call__
    return getattr(handler, "__code__", None)


def _was_given_its_caller(frame: FrameType) -> bool:
    """Python passes a handler the frame that it interrupts."""
    names, rest, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names]
    if rest and isinstance(values.get(rest), tuple):
        given += values[rest]
    return frame.f_back is not None and any(value is frame.f_back for value in given)
