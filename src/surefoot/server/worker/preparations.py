"""Makes prompts and grammars aside, so that a large one holds up no stream and no small one."""

import pickle
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from surefoot.errors import SurefootError
from surefoot.grammar.abandonment import Abandoned, abandoned_when
from surefoot.server.tasks import Task
from surefoot.server.worker.activities import Activity, Client
from surefoot.server.worker.messages import Begin, Delay, Start, portable

_LARGE_BYTES = 32 << 10
# Each kind of request has threads of its own, and as many again for those with a grammar. Large
# ones go singly, which bounds their memory. So do pictures, however small their files are.
_THREADS = {"small": 2, "large": 1, "pictures": 1}


class Prepared(NamedTuple):
    id: int
    client: Client
    outcome: Activity | SurefootError


@dataclass(eq=False)
class _Request:
    order: Begin
    client: Client
    starts: deque[Start] | None = None  # Those that are left, once its first turn has come.
    is_running: bool = False
    since: float = field(default_factory=time.monotonic)  # It began to wait, or to run.


class Preparations:
    """Requests take turns, with one task each."""

    def __init__(
        self,
        admit: Callable[[list[Task]], None],
        prepare: Callable[[Start], Activity],
        deliver: Callable[[Prepared | None], None],
    ) -> None:
        """`admit` comes first for a request with pictures, and may take any time. `deliver` is
        called from other threads, and with None once a request is over."""
        self._admit, self._prepare = admit, prepare
        self._deliver = deliver
        self._lanes = {
            (kind, has_grammar): ThreadPoolExecutor(count)
            for kind, count in _THREADS.items()
            for has_grammar in (False, True)
        }
        self._requests: set[_Request] = set()

    def __len__(self) -> int:
        return len(self._requests)

    def add(self, order: Begin, client: Client) -> None:
        self._requests.add(request := _Request(order, client))
        self._enqueue(request)

    def drop_abandoned(self) -> None:
        """One that is running stops at its next check."""
        self._requests -= {
            each
            for each in self._requests.copy()
            if each.client.is_abandoned and not each.is_running
        }

    def delays(self) -> list[Delay]:
        now = time.monotonic()
        return [
            Delay(each.order.id, now - each.since, each.is_running)
            for each in self._requests.copy()
        ]

    def _enqueue(self, request: _Request) -> None:
        request.is_running, request.since = False, time.monotonic()
        order = request.order
        size = "large" if len(order.starts) >= _LARGE_BYTES else "small"
        lane = self._lanes["pictures" if order.has_pictures else size, order.has_grammar]
        lane.submit(self._take_turn, request)

    def _take_turn(self, request: _Request) -> None:
        if not request.client.is_abandoned and self._prepare_next(request):
            self._enqueue(request)
        else:
            self._requests.discard(request)
            self._deliver(None)

    def _prepare_next(self, request: _Request) -> bool:
        """Gives whether there is more to do. One task's failure is its whole request's."""
        is_new = request.starts is None
        if request.starts is None:
            request.starts = deque(pickle.loads(request.order.starts))
        start, client = request.starts.popleft(), request.client
        try:
            with abandoned_when(lambda: client.is_abandoned):
                if is_new and request.order.has_pictures:
                    self._admit([each.task for each in (start, *request.starts)])
                request.since, request.is_running = time.monotonic(), True
                self._deliver(Prepared(start.id, client, self._prepare(start)))
        except Abandoned:
            return False
        except BaseException as error:  # A panic in Rust is no `Exception`.
            self._deliver(Prepared(start.id, client, portable(error)))
            return False
        return bool(request.starts)
