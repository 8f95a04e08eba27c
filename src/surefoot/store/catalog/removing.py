"""Giving up a name, and freeing the files that only it had."""

import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from surefoot.errors import InvalidArgumentError, ModelNotFoundError
from surefoot.store import origins, receipts
from surefoot.store.cache import cache_root, listings_folder
from surefoot.store.catalog import ollama_store
from surefoot.store.catalog.finding import not_found_error, ref_purpose, shield
from surefoot.store.earlier import adopt_earlier_downloads, unnamed_conversions
from surefoot.store.entry import Entry, size_of
from surefoot.store.folder import conversions_of
from surefoot.store.hub_cache import CacheFolder
from surefoot.store.records import NAMED, UNFINISHED, files_in_use, locked
from surefoot.util.interrupts import suppress

_OWN_FOLDERS = ("blobs", "converted", "ollama-parts")
# An upload that no `create` has followed for this long is not going to be used.
_STRAY_SECONDS = 86400


@dataclass
class Removal:
    freed: int = 0  # Bytes.
    used_by: set[str] = field(default_factory=set)  # The names for which files stay.
    foreign: list[Path] = field(default_factory=list)  # Stay since we did not put them there.


def remove(name: str) -> Removal:
    """Frees what we downloaded or converted for it, and what an interrupted pull left.

    Raises `ModelNotFoundError`, or `InvalidArgumentError` for a model in Ollama's own store.
    """
    adopt_earlier_downloads()
    with locked():
        found = [entry for records in (NAMED, UNFINISHED) if (entry := records.get(name))]
        if found:
            NAMED.delete(name)
            UNFINISHED.delete(name)
            for entry in found:
                if folder := CacheFolder.around(entry.path):
                    folder.release(ref_purpose(entry))
            removal = free(path for entry in found for path in entry.files)
            removal.freed += free(_strays()).freed
            return removal
    if ollama_store.has(name):
        raise InvalidArgumentError(
            f"{name} is in Ollama's own store, which Surefoot only reads: remove it with Ollama"
        )
    raise not_found_error(name)


def remove_conversions(name: str) -> Removal | None:
    """Those of a user's folder, or the one that `leftovers` calls so. None if there are none."""
    folder = Path(os.path.expanduser(name))
    with locked():
        paths = conversions_of(folder) if os.path.isdir(folder) else []
        paths += [entry.path for entry in unnamed_conversions() if entry.name == name]
        return free(paths) if paths else None


def put(entry: Entry) -> Entry:
    """Gives a name its entry, and frees what only its last one had."""
    with locked():
        if gone := [path for path in entry.needed_files if not os.path.isfile(path)]:
            raise ModelNotFoundError(f"{gone[0].name} was removed meanwhile: try again")
        old = [each for records in (NAMED, UNFINISHED) if (each := records.get(entry.name))]
        NAMED.save(entry)
        UNFINISHED.delete(entry.name)
        shield(entry)
        free(path for each in old for path in each.files)
    return entry


def free(paths: Iterable[Path]) -> Removal:
    """The caller holds the lock."""
    removal, used = Removal(), files_in_use()
    folders = set()
    for path in dict.fromkeys(paths):
        if not os.path.lexists(path):
            continue
        folder = CacheFolder.around(path)
        if user := used.get(os.path.realpath(path)):
            removal.used_by.add(user)
            _hand_over(path, user)
        elif _is_in_own_folder(path):
            removal.freed += 0 if path.is_symlink() or path.stat().st_nlink > 1 else size_of(path)
            origins.forget(path)
            path.unlink()
            if path.parent.name not in _OWN_FOLDERS:
                with suppress(OSError):
                    path.parent.rmdir()
        elif folder and (path.suffix == ".incomplete" or receipts.was_fetched(path)):
            removal.freed += folder.delete(path, receipts.drop_receipt)
            folders.add(folder)
        elif path.exists():
            removal.foreign.append(path)
    for folder in folders:
        if folder.tidy():
            shutil.rmtree(listings_folder(folder.repo_id), ignore_errors=True)
    return removal


def _hand_over(path: Path, name: str) -> None:
    """Another link to the same content must go with the last name, or it would keep that alive."""
    if (entry := NAMED.get(name)) and path not in entry.files:
        NAMED.save(replace(entry, sources=(*entry.sources, path)))


def _is_in_own_folder(path: Path) -> bool:
    place = Path(os.path.realpath(path.parent))
    return any(place.is_relative_to(os.path.realpath(cache_root() / f)) for f in _OWN_FOLDERS)


def _strays() -> list[Path]:
    oldest = time.time() - _STRAY_SECONDS
    blobs = (cache_root() / "blobs").glob("sha256-" + "?" * 64)
    return [path for path in blobs if path.stat().st_mtime < oldest]
