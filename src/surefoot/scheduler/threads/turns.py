"""Lets threads use one context in turn."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from surefoot.errors import StateError

T = TypeVar("T")


class Turns:
    """A first-come lock, which a waiter leaves as soon as another's turn has done its work."""

    def __init__(self) -> None:
        self._make_lock()
        self._line: deque[int] = deque()  # Thread ids. The first has the turn.
        self._stranded = False  # The turn is that of a thread that a fork left behind.
        self._last_action: Callable[[], None] | None = None
        _instances.add(self)

    @property
    def idle(self) -> bool:
        return not self._line

    def refuse_reentry(self) -> None:
        if self._stranded:
            raise StateError(
                "This process was forked while another thread was using the model: load it again "
                "here, or fork while it is idle"
            )
        if threading.get_ident() in self._line:
            raise StateError(
                "A model cannot be used from inside one of its own callbacks, or from a signal "
                "handler that has interrupted it: note what is wanted, and do it afterwards"
            )

    def end_with(self, action: Callable[[], None], *, waits: bool) -> None:
        """Runs it in a turn of its own: at once if this thread `waits` or need not, and otherwise
        after the turn in progress. It may be run again after that."""
        self._last_action = action
        if waits or self.idle:
            self.run(action)

    def run(self, action: Callable[[], T], *, unless: Callable[[], bool] = bool) -> T | None:
        """Runs `action` in this thread's turn, or gives None if `unless` comes true in the wait."""
        self.refuse_reentry()
        me = threading.get_ident()
        try:
            with self._lock:
                self._line.append(me)
            if self._line[0] != me:
                self._sleep(me, until=lambda: self._line[0] == me or unless())
                if unless() or self._line[0] != me:
                    return None
            return action()
        finally:
            try:
                self._leave(me)
            except BaseException:  # Ctrl-C just here must not block the line for good.
                self._leave(me)
                raise
            if (last := self._last_action) and last is not action:
                self.run(last)

    def _sleep(self, thread: int, until: Callable[[], bool]) -> None:
        # No Condition: Ctrl-C can land between its steps, and leave its lock in the wrong state.
        alarm = threading.Lock()
        with self._lock:
            self._sleepers[thread] = alarm, until
        while not until():
            alarm.acquire()
        with self._lock:
            del self._sleepers[thread]

    def _leave(self, thread: int) -> None:
        """Asking each sleeper costs far less than waking it."""
        with self._lock:
            self._sleepers.pop(thread, None)
            if thread in self._line:
                self._line.remove(thread)
            for alarm, can_go in self._sleepers.values():
                if alarm.locked() and can_go():
                    alarm.release()

    def _make_lock(self) -> None:
        self._lock = threading.RLock()
        self._sleepers: dict[int, tuple[threading.Lock, Callable[[], bool]]] = {}

    def _forget_other_threads(self) -> None:
        """A forked child has only one thread. Another's half-done turn can never be finished."""
        self._make_lock()
        if self._line:
            self._line = deque([self._line[0]])
            self._stranded |= self._line[0] != threading.get_ident()


_instances: weakref.WeakSet[Turns] = weakref.WeakSet()


def _after_fork() -> None:
    for turns in _instances:
        turns._forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
