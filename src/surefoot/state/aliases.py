"""Entries that a cache holds under a model's alias, until the model's files have been hashed."""

import atexit
import os
import threading
from typing import Protocol

from surefoot.errors import CacheWarning
from surefoot.state.identity import ModelIdentity
from surefoot.util.interrupts import reraise_interrupt, start_thread
from surefoot.util.warn import warn


class Cache(Protocol):
    _outlives_process: bool

    def _refile(self, name: bytes, owner: bytes) -> None: ...


_entries: dict[tuple[Cache, bytes], ModelIdentity] = {}
_refiling = threading.RLock()
_serving = threading.Lock()


def refile_later(cache: Cache, name: bytes, identity: ModelIdentity) -> None:
    _entries[cache, name] = identity
    if not _serving.locked():
        start_thread(_serve)


def refile_now(cache: Cache) -> None:
    for (holder, name), identity in _entries.copy().items():
        if holder is not cache:
            continue
        owner = identity.digest()
        with _refiling:
            try:
                cache._refile(name, owner)
            except OSError as error:
                reraise_interrupt()
                warn(f"A reply's state is not cached: {error}", CacheWarning)
            _entries.pop((cache, name), None)


def _serve() -> None:
    # Whoever added an entry just as the lock was given up may have found it taken.
    while _entries and _serving.acquire(blocking=False):
        try:
            for cache, _ in _entries.copy():
                refile_now(cache)
        finally:
            _serving.release()


@atexit.register
def _refile_for_later_processes() -> None:
    for cache, _ in _entries.copy():
        if cache._outlives_process:
            refile_now(cache)


def _new_locks() -> None:
    global _refiling, _serving
    _refiling, _serving = threading.RLock(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_locks)
