"""diskcache, held to bytes. As it comes, it unpickles whatever a cache's folder tells it to."""

import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import diskcache
from diskcache import Timeout as Timeout
from diskcache.core import DBNAME, MODE_BINARY, MODE_RAW

from surefoot.util.interrupts import suppress

# How diskcache names its files. Any other name in the index could lead out of the folder.
_OWN_FILE = re.compile(r"[0-9a-f]{2}[/\\][0-9a-f]{2}[/\\][0-9a-f]+\.val")


def open_store(folder: Path, capacity: int) -> Any:
    return diskcache.Cache(
        str(folder),
        disk=_BytesOnly,
        size_limit=capacity,
        eviction_policy="least-recently-used",
        cull_limit=1,
    )


def remove_strays(folder: Path, *, older_than_seconds: float) -> None:
    """A value is written before it is indexed. diskcache never counts or evicts one that a full
    disk or a killed process has left unindexed."""
    with suppress(OSError, sqlite3.Error):
        paths = list(folder.glob("*/*/*.val"))
        with closing(sqlite3.connect(folder / DBNAME)) as index:
            known = {name for (name,) in index.execute("SELECT filename FROM Cache")}
        for path in paths:
            if (name := str(path.relative_to(folder))) not in known and _is_own_file(name):
                with suppress(OSError):
                    if path.stat().st_mtime <= time.time() - older_than_seconds:
                        path.unlink()


class _BytesOnly(diskcache.Disk):  # type: ignore[misc]  # It has no type annotations.
    def get(self, key: object, raw: bool) -> object:
        return key if raw else None

    def fetch(self, mode: int, filename: object, value: object, read: bool) -> object:
        if mode == MODE_RAW or (mode == MODE_BINARY and _is_own_file(filename)):
            return super().fetch(mode, filename, value, read)
        return None

    def remove(self, file_path: object) -> None:
        if _is_own_file(file_path):
            super().remove(file_path)


def _is_own_file(name: object) -> bool:
    return isinstance(name, str) and _OWN_FILE.fullmatch(name) is not None
