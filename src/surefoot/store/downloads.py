"""Enters what comes from the hub in the catalogue, whichever interface asked for it."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from surefoot.errors import StorageError
from surefoot.store.entry import Entry
from surefoot.store.records import NAMED, UNFINISHED, locked

_log = logging.getLogger(__name__)


def name_of(repo_id: str, tag: str | None, revision: str | None) -> str:
    pinned = "" if revision in (None, "main") else f"@{revision}"
    return repo_id + (f":{tag}" if tag else "") + pinned


def note(entry: Entry, *, begun_as: str | None = None) -> Entry:
    """The files that the name had before stay with it, so that `remove` frees them too."""
    names = {entry.name, begun_as or entry.name}
    if _merged(entry, names) == NAMED.get(entry.name) and not any(map(UNFINISHED.get, names)):
        return _merged(entry, names)
    try:
        with locked():
            old, entry = NAMED.get(entry.name), _merged(entry, names)
            if old is None or old.origin == "hub":  # A name that the user gave is not taken.
                NAMED.save(entry)
                for name in names:
                    UNFINISHED.delete(name)
    except StorageError as error:  # The model itself is there, so this is no reason to fail.
        _log.info("%s will not be listed: %s", entry.name, error)
    return entry


def note_unfinished(name: str, files: Iterable[Path]) -> None:
    try:
        with locked():
            old = UNFINISHED.get(name)
            if paths := list(dict.fromkeys([*(old.files if old else ()), *files])):
                UNFINISHED.save(Entry(name, paths[0], "hub", sources=tuple(paths[1:])))
    except StorageError as error:
        _log.info("The download of %s will not be listed: %s", name, error)


def note_addition(model: Path, files: Iterable[Path]) -> None:
    """Gives files that came later to every name of a model, so that the last one frees them."""
    real, added = os.path.realpath(model), list(files)

    def lacking() -> list[Entry]:
        named = (each for each in NAMED.all() if os.path.realpath(each.path) == real)
        return [each for each in named if not set(added) <= set(each.files)]

    if not lacking():
        return
    try:
        with locked():
            for entry in lacking():
                new = (path for path in dict.fromkeys(added) if path not in entry.files)
                NAMED.save(replace(entry, sources=(*entry.sources, *new)))
    except StorageError as error:
        _log.info("`rm` will not free %s: %s", added, error)


def _merged(entry: Entry, names: Iterable[str]) -> Entry:
    old = NAMED.get(entry.name)
    old = old if old and old.origin == "hub" else None
    earlier = filter(None, [old, *map(UNFINISHED.get, names)])
    files = dict.fromkeys([*(path for each in earlier for path in each.files), *entry.sources])
    sources = tuple(path for path in files if path != entry.path and os.path.exists(path))
    return replace(entry, name=old.name if old else entry.name, sources=sources)
