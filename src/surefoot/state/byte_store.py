"""diskcache, held to bytes. As it comes, it unpickles whatever a cache's folder tells it to."""

import re
from pathlib import Path
from typing import Any

import diskcache
from diskcache import Timeout as Timeout
from diskcache.core import MODE_BINARY, MODE_RAW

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
