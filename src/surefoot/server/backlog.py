"""Bounds the memory of the requests in hand. With pictures, a full queue would take gigabytes."""

from collections.abc import Iterator
from contextlib import contextmanager

from surefoot.server.refusals import RefusalError

SHARE = "surefoot.share"  # The key of a request's `Share` in its scope.

_LARGEST_BODIES = 8  # So many fit at once.
_LEAST_BYTES = 128 << 20
_SMALL_BYTES = 1 << 20  # A request of this size is never refused.


class Backlog:
    def __init__(self, largest_body: int) -> None:
        self.most_bytes = max(_LARGEST_BODIES * largest_body, _LEAST_BYTES)
        self.size = 0

    @contextmanager
    def share(self) -> Iterator["Share"]:
        share = Share(self)
        try:
            yield share
        finally:
            self.size -= share.size


class Share:
    """One request's."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self.size = backlog, 0

    def add(self, count: int) -> None:
        backlog, size = self._backlog, self.size + count
        # A stored conversation may be larger than all of it, and must still get its turn.
        room = max(backlog.most_bytes - size, backlog.most_bytes // 2)
        if size > _SMALL_BYTES and backlog.size - self.size > room:
            message = (
                f"The requests in hand have reached the limit of {backlog.most_bytes} bytes: try "
                "again shortly"
            )
            raise RefusalError(429, message, code="queue_full")
        self.size += count
        backlog.size += count
