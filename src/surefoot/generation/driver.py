"""Steps a scheduler on a thread of its own, for callers that must not block an event loop."""

import asyncio
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from surefoot.generation.job import Job
from surefoot.generation.scheduler import Scheduler

# The thread outlasts the pause between two reads of a stream, and then ends.
_IDLE_SECONDS = 0.5


class _Waiter(NamedTuple):
    is_ready: Callable[[], bool]
    future: "asyncio.Future[None]"

    def can_go(self) -> bool:
        return self.future.done() or self.is_ready()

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


class Driver:
    """Serves any number of event loops. Its jobs share batches with those of blocking callers."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._reset()

    @contextmanager
    def running(self, job: Job) -> Iterator[None]:
        try:
            self._scheduler.submit(job)
            yield
        finally:
            job.abandoned = True
            self._post(None)

    async def wait(self, job: Job, until: Callable[[], bool] = bool) -> None:
        """As `Scheduler.wait`."""
        if not job.done and not until():
            job.awaited = True
            future = asyncio.get_running_loop().create_future()
            self._post(_Waiter(lambda: job.done or until(), future))
            await future
        job.awaited = False
        if job.error is not None and not until():
            raise job.error

    def _reset(self) -> None:
        self._process = os.getpid()
        self._inbox: queue.SimpleQueue[_Waiter | None] = queue.SimpleQueue()
        self._has_thread = threading.Lock()  # Never waited for, so a finalizer may post too.

    def _post(self, waiter: _Waiter | None) -> None:
        """None only asks for abandoned jobs to be freed."""
        if self._process != os.getpid():
            self._reset()
        self._inbox.put(waiter)
        if self._has_thread.acquire(blocking=False):
            try:
                threading.Thread(target=self._serve, name="surefoot", daemon=True).start()
            except RuntimeError:  # The system has no more threads, or Python is exiting.
                self._has_thread.release()
                if waiter is not None:
                    raise

    def _serve(self) -> None:
        while True:
            with suppress(queue.Empty):
                while True:
                    self._step_for(self._inbox.get(timeout=_IDLE_SECONDS))
            self._has_thread.release()
            # A waiter that came just now found the lock taken, and started no thread.
            if self._inbox.empty() or not self._has_thread.acquire(blocking=False):
                return

    def _step_for(self, first: _Waiter | None) -> None:
        """Until nobody waits."""
        waiters = [first] if first else []
        while True:
            while not self._inbox.empty():
                waiters += filter(None, [self._inbox.get()])
            error = None
            try:
                if not waiters:
                    self._scheduler.tidy()
                    return
                self._scheduler.step_until(
                    lambda: not self._inbox.empty() or any(w.can_go() for w in waiters)  # noqa: B023
                )
            except BaseException as raised:  # Such as that the model is closed.
                error = raised
            if not waiters:
                return
            pending, waiters = waiters, []
            for waiter in pending:
                if waiter.can_go():
                    waiter.wake(None)
                elif error is not None:
                    waiter.wake(error)
                else:
                    waiters.append(waiter)
