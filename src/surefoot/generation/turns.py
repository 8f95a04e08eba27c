"""Lets threads use one context in turn."""

import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from surefoot.errors import StateError

T = TypeVar("T")


class Turns:
    """A first-come lock, which a waiter leaves as soon as another's turn has done its work."""

    def __init__(self) -> None:
        # Entered directly: Ctrl-C can land in a Condition's own `with`, and leave the lock held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._line: deque[int] = deque()  # Thread ids. The first has the turn.

    @property
    def idle(self) -> bool:
        return not self._line

    def refuse_reentry(self) -> None:
        if threading.get_ident() in self._line:
            raise StateError("A model cannot be used from inside one of its own callbacks")

    def run(self, action: Callable[[], T], *, unless: Callable[[], bool] = bool) -> T | None:
        """Runs `action` in this thread's turn, or gives None if `unless` comes true first."""
        self.refuse_reentry()
        me = threading.get_ident()
        try:
            with self._lock:
                self._line.append(me)
                self._changed.wait_for(lambda: self._line[0] == me or unless())
                if unless():
                    return None
            return action()
        finally:
            try:
                self._leave(me)
            except BaseException:  # Ctrl-C just here must not block the line for good.
                self._leave(me)
                raise

    def _leave(self, thread: int) -> None:
        with self._lock:
            if thread in self._line:
                self._line.remove(thread)
            self._changed.notify_all()
