"""The names of what was downloaded or created: a small file each, which every process sees."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from surefoot.errors import StorageError
from surefoot.store.cache import cache_root
from surefoot.store.entry import Entry, Modelfile
from surefoot.store.names import normal_name
from surefoot.util.atomic import atomic_write
from surefoot.util.interrupts import reraise_interrupt, suppress


class Records:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def get(self, name: str) -> Entry | None:
        return _read(self._path(name))

    def all(self) -> list[Entry]:
        entries = filter(None, map(_read, (cache_root() / self._folder).glob("*.json")))
        return sorted(entries, key=lambda entry: entry.name.lower())

    def save(self, entry: Entry) -> None:
        record = vars(entry) | {"modelfile": vars(entry.modelfile)}
        with atomic_write(self._path(entry.name)) as draft:
            draft.write_text(json.dumps(record, default=lambda path: str(path.absolute())), "utf-8")

    def modified(self, name: str) -> float:
        return self._path(name).stat().st_mtime

    def delete(self, name: str) -> None:
        with disk_errors():
            self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        digest = hashlib.sha256(normal_name(name).encode(errors="replace")).hexdigest()
        return cache_root() / self._folder / f"{digest[:32]}.json"


NAMED = Records("pulled")
# Downloads that are under way or were cut off. Their `sources` are the files so far.
UNFINISHED = Records("unfinished")


def files_in_use() -> dict[str, str]:
    """The real path of each file that a name has, with one such name."""
    entries = (*UNFINISHED.all(), *NAMED.all())
    return {os.path.realpath(path): entry.name for entry in entries for path in entry.files}


@contextmanager
def locked() -> Iterator[None]:
    """Held for moments, so that no file is freed while another process gives it a name."""
    from filelock import FileLock

    with disk_errors():
        cache_root().mkdir(parents=True, exist_ok=True)
        with FileLock(cache_root() / "names.lock"):
            yield


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reraise_interrupt()
        if error.errno is None:  # One of ours.
            raise
        raise StorageError(
            f"Cannot change {error.filename or cache_root()}: {error.strerror}; free some space, "
            "close what uses it, or choose a writable folder (SUREFOOT_CACHE moves the cache)"
        ) from error


def _read(path: Path) -> Entry | None:
    with suppress(OSError, ValueError, KeyError, TypeError):  # It can be pulled again.
        record = json.loads(path.read_bytes())
        modelfile = dict(record.get("modelfile", {}) if isinstance(record, dict) else record)
        for key in ("messages", "licenses"):
            modelfile[key] = tuple(modelfile.get(key, ()))
        return Entry(
            str(record["name"]),
            Path(record["path"]),
            record.get("origin", "hub"),
            Modelfile(**modelfile),
            tuple(map(Path, record.get("adapters", ()))),
            Path(record["projector"]) if record.get("projector") else None,
            Path(record["draft"]) if record.get("draft") else None,
            tuple(map(Path, record.get("sources", ()))),
            int(record.get("context_length", 0)),
        )
    return None
