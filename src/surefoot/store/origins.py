"""Where a model's file came from, so that its projector can be had from the same place later."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from surefoot.errors import StorageError
from surefoot.store.cache import cache_root
from surefoot.store.hub_cache import CacheFolder, LocalFolder
from surefoot.store.listings import Listing, converted_from, remembered
from surefoot.util.atomic import atomic_write
from surefoot.util.interrupts import suppress

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HubOrigin:
    repo_id: str
    listing: Listing
    file: str | None  # None for a conversion of the safetensors.
    local_dir: Path | None = None
    cache_dir: Path | None = None

    def downloaded(self, name: str) -> Path | None:
        if self.local_dir and (path := LocalFolder(self.local_dir).find(self.commit, name)):
            return path
        if (cache := self.cache_dir) is None:
            from surefoot.store.hub import default_cache  # It is slow to import.

            cache = default_cache()
        return CacheFolder.of(cache, self.repo_id, uses_links=True).find(self.commit, name)

    @property
    def commit(self) -> str:
        return self.listing.commit


def note_folder(converted: Path, folder: Path) -> None:
    _note(converted, {"folder": str(folder)})


def note_download(path: Path, origin: HubOrigin) -> None:
    """Other files say where they came from by their place and their name."""
    if origin.local_dir or (origin.cache_dir and origin.file is None):
        folders = {"local_dir": origin.local_dir, "cache_dir": origin.cache_dir}
        record = {"repo_id": origin.repo_id, "commit": origin.commit, "file": origin.file}
        _note(path, record | {key: str(value) for key, value in folders.items() if value})


def forget(path: Path) -> None:
    with suppress(OSError):
        _note_path(path).unlink()


def origin_of(path: Path) -> HubOrigin | Path | None:
    """A path is that of the folder that it was converted from. Only this disk is read."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(_note_path(path).read_bytes())
        if "folder" in record:
            return Path(record["folder"])
        folders = {key: Path(record[key]) for key in ("local_dir", "cache_dir") if key in record}
        listing = remembered(record["repo_id"], record["commit"])[0]
        origin = HubOrigin(record["repo_id"], listing, record["file"], **folders)
        # Another repository's file may have taken its name since.
        if not origin.file or LocalFolder(folders["local_dir"]).find(origin.commit, origin.file):
            return origin
    if cache := CacheFolder.around(path):
        place, commit, *name = (*path.relative_to(cache.path).parts, "")
        if place == "snapshots" and (listings := remembered(cache.repo_id, commit)):
            return HubOrigin(
                cache.repo_id, listings[0], "/".join(name[:-1]), None, cache.path.parent
            )
    if converted := converted_from(path):
        return HubOrigin(*converted, None)
    return None


def _note(path: Path, record: dict[str, str | None]) -> None:
    text = json.dumps(record)
    with suppress(OSError, ValueError):
        if _note_path(path).read_text("ascii") == text:
            return
    try:
        with atomic_write(_note_path(path)) as draft:
            draft.write_text(text, "ascii")
    except StorageError as error:  # The model itself is there, so this is no reason to fail.
        _log.info("%s may not find its projector: %s", path, error)


def _note_path(path: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    return cache_root() / "origins" / f"{digest[:32]}.json"
