"""Steps a scheduler on a thread of its own, for callers that must not block an event loop."""

import _thread
import asyncio
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import NamedTuple

from surefoot.scheduler.job import Job
from surefoot.scheduler.scheduler import Scheduler
from surefoot.util.interrupts import reraise_interrupt, suppress

# The thread outlasts the pause between two reads of a stream, and then ends.
_IDLE_SECONDS = 0.5


class _Waiter(NamedTuple):
    job: Job
    until: Callable[[], bool]
    future: "asyncio.Future[None]"

    def can_go(self) -> bool:
        return self.future.done() or self.job.done or self.until()

    def wake(self, error: BaseException | None) -> None:
        def settle() -> None:
            if self.future.done():
                return
            if error is None:
                self.future.set_result(None)
            else:
                self.future.set_exception(error)

        with suppress(RuntimeError):  # Its loop has closed.
            self.future.get_loop().call_soon_threadsafe(settle)


class _Waiters:
    """Those whose jobs are queued are set aside, so that a step does not cost more for them."""

    def __init__(self) -> None:
        self._watched: list[_Waiter] = []
        self._queued: dict[Job, _Waiter] = {}

    def __bool__(self) -> bool:
        return bool(self._watched or self._queued)

    def note(self, news: _Waiter | Job) -> None:
        if not isinstance(news, _Waiter):
            self._watched += filter(None, [self._queued.pop(news, None)])
        elif news.job.is_queued and not news.can_go():
            self._queued[news.job] = news
        else:
            self._watched.append(news)

    def can_any_go(self) -> bool:
        return any(waiter.can_go() for waiter in self._watched)

    def wake(self, error: BaseException | None) -> None:
        """Those that can go, and with an error the rest too."""
        pending, self._watched = self._watched, []
        if error is not None:
            pending += self._queued.values()
            self._queued = {}
        for waiter in pending:
            if waiter.can_go():
                waiter.wake(None)
            elif error is not None:
                waiter.wake(error)
            else:
                self._watched.append(waiter)


class Driver:
    """Serves any number of event loops. Its jobs share batches with those of blocking callers."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._reset()

    def submit(self, job: Job) -> None:
        job.on_leaving_queue = self._own_inbox().put
        self._scheduler.submit(job)

    def release(self, job: Job) -> None:
        """Of one that has ended or was abandoned, so that what it holds is freed."""
        self._post(job)

    async def wait(self, job: Job, until: Callable[[], bool] = bool) -> None:
        """As `Scheduler.wait`."""
        if not job.done and not until():
            job.awaited = True
            future = asyncio.get_running_loop().create_future()
            self._post(_Waiter(job, until, future))
            await future
        job.awaited = False
        if job.error is not None and not until():
            raise job.error

    def _reset(self) -> None:
        self._process = os.getpid()
        # A job alone says that it has left the scheduler's queue, or is abandoned.
        self._inbox: queue.SimpleQueue[_Waiter | Job] = queue.SimpleQueue()
        self._serving = threading.Lock()
        self._launching = threading.Lock()  # Held while a new thread has yet to look at the inbox.

    def _own_inbox(self) -> "queue.SimpleQueue[_Waiter | Job]":
        if self._process != os.getpid():
            self._reset()
        return self._inbox

    def _post(self, news: _Waiter | Job) -> None:
        """Takes no lock, so a finalizer may post too, and Ctrl-C can leave none held."""
        self._own_inbox().put(news)
        if self._serving.locked() or self._launching.locked():
            return
        (launching := threading.Lock()).acquire()
        try:
            _thread.start_new_thread(self._launch, (launching,))
        except RuntimeError:  # The system has no more threads, or Python is exiting.
            reraise_interrupt()
            if isinstance(news, _Waiter):
                raise
        else:
            self._launching = launching

    def _launch(self, launching: threading.Lock) -> None:
        """Users' callbacks get a real `Thread`, started here, where no Ctrl-C can break that."""
        serve = functools.partial(self._serve, launching)
        try:
            threading.Thread(target=serve, name="surefoot", daemon=True).start()
        except RuntimeError:
            reraise_interrupt()
            serve()

    def _serve(self, launching: threading.Lock) -> None:
        launching.release()
        # Whoever posted just as the lock was given up may have found it taken.
        while not self._inbox.empty() and self._serving.acquire(blocking=False):
            with suppress(queue.Empty):
                while True:
                    self._step_for(self._inbox.get(timeout=_IDLE_SECONDS))
            self._serving.release()

    def _step_for(self, first: _Waiter | Job) -> None:
        """Until nobody waits."""
        waiters = _Waiters()
        waiters.note(first)
        while True:
            while not self._inbox.empty():
                waiters.note(self._inbox.get())
            error = None
            try:
                if not waiters:
                    self._scheduler.tidy()
                    return
                self._scheduler.step_until(lambda: not self._inbox.empty() or waiters.can_any_go())
            except BaseException as raised:  # Such as that the model is closed.
                error = raised
            if not waiters:
                return
            waiters.wake(error)
