"""States on disk, for later processes. Nothing that is read here is ever unpickled."""

import math
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from surefoot.errors import SavedStateError, StorageError
from surefoot.state.caches import DEFAULT_CAPACITY, KeyedCache
from surefoot.state.identity import ModelIdentity
from surefoot.state.llama_state import LlamaState, entry_of, state_in
from surefoot.util.checks import path_or_name
from surefoot.util.interrupts import reraise_interrupt, shielded, suppress

T = TypeVar("T")

# Apart from llama-cpp-python's files, since both default to the same folder.
_FOLDER = "surefoot-v1"
# No other process is still writing an entry that is this old.
_ABANDONED_SECONDS = 3600


class LlamaDiskCache(KeyedCache):
    """Threads, processes and models can share a folder. A foreign or damaged entry is a miss."""

    _outlives_process = True

    def __init__(
        self,
        cache_dir: str | os.PathLike[str] = ".cache/llama_cache",
        capacity_bytes: int = DEFAULT_CAPACITY,
    ) -> None:
        super().__init__(capacity_bytes)
        self._folder = Path(path_or_name("cache_dir", cache_dir), _FOLDER).expanduser().absolute()
        self._store: Any = None
        # Its connection stays open, since closing the last one would wait for the disk.
        self._use(len)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._folder.parent, self.capacity_bytes)

    @property
    def cache_size(self) -> int:
        return int(self._using(lambda store: store.volume()))

    def _meet(self, identity: ModelIdentity) -> None:
        identity.remember_in(self._folder / "digests")

    def _names(self) -> list[bytes]:
        return [name for name in self._using(list) if isinstance(name, bytes)]

    def _read(self, name: bytes) -> LlamaState | None:
        try:
            return state_in(self._using(lambda store: store.get(name)))
        except SavedStateError:
            reraise_interrupt()
            self._delete(name)
            return None

    def _delete(self, name: bytes) -> None:
        self._using(lambda store: store.delete(name))

    def _write(self, name: bytes, state: LlamaState) -> None:
        from surefoot.state.byte_store import remove_strays

        def write(store: Any) -> None:
            try:
                store.set(name, entry)
            except BaseException:
                # At worst, another process's newest entry becomes a miss.
                remove_strays(self._folder, older_than_seconds=-math.inf)
                raise
            # Each write evicts the least recently used entry while the store is too large.
            for _ in range(len(store)):
                if store.volume() <= self.capacity_bytes:
                    break
                store.set(b"", b"")
                store.delete(b"")

        if len(entry := entry_of(state)) + len(name) < self.capacity_bytes:
            self._using(write)

    def _using(self, action: Callable[[Any], T]) -> T:
        """An interrupt within diskcache would leave its index locked against everyone else."""
        caller = threading.get_ident()

        def use() -> T:
            try:
                return self._use(action)
            finally:
                if threading.get_ident() != caller and (store := self._store) is not None:
                    store.close()  # Only this thread's connection.

        return shielded(use)

    def _use(self, action: Callable[[Any], T]) -> T:
        # It imports diskcache.
        from surefoot.state.byte_store import Timeout, open_store, remove_strays

        def attempt() -> T:
            if self._store is None:
                self._store = open_store(self._folder, self.capacity_bytes)
                remove_strays(self._folder, older_than_seconds=_ABANDONED_SECONDS)
            return action(self._store)

        try:
            try:
                return attempt()
            except sqlite3.DatabaseError as error:
                if isinstance(error, sqlite3.OperationalError):  # Locked, full or read-only.
                    raise
            self._discard()
            return attempt()
        except (OSError, sqlite3.Error, Timeout) as error:
            reraise_interrupt()
            cause = getattr(error, "strerror", None) or str(error) or "it stays locked"
            raise StorageError(
                f"Cannot use the cache in {self._folder}: {cause}; free some space, or choose "
                "another cache_dir"
            ) from error

    def _discard(self) -> None:
        """Without its index, no entry can be found again."""
        store, self._store = self._store, None
        if store is not None:
            with suppress(sqlite3.Error):
                store.close()
        shutil.rmtree(self._folder, ignore_errors=True)
