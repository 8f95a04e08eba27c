"""Remembering what a hub repository held, so that a model starts without asking again."""

import hashlib
import json
import logging
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from surefoot.convert.checkpoint import holds_adapter
from surefoot.errors import StorageError
from surefoot.store.cache import listings_folder
from surefoot.store.file_kinds import Kind
from surefoot.util.atomic import atomic_write
from surefoot.util.interrupts import suppress

# A key that the listings of versions without a catalogue lack.
CATALOGUED = "catalogued"
_CONVERTED = re.compile(r"(?P<repository>.+)-(?P<commit>[0-9a-f]{12})-\w+\.gguf")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    commit: str
    files: tuple[str, ...]
    sizes: dict[str, int] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=dict)  # Grows as headers are read.


def remember(repo_id: str, revision: str, listing: Listing) -> None:
    """Older listings stay, as files downloaded under them must still be found."""
    record = {"revision": revision, **vars(listing), "saved_ns": time.time_ns(), CATALOGUED: True}
    name = hashlib.sha256(f"{revision}@{listing.commit}".encode()).hexdigest()[:16]
    try:
        with atomic_write(listings_folder(repo_id) / f"{name}.json") as draft:
            draft.write_text(json.dumps(record), encoding="utf-8")
    except StorageError as error:  # The model itself is there, so this is no reason to fail.
        _log.info("%s will need the hub again at its next start: %s", repo_id, error)


def remembered(repo_id: str, revision: str) -> list[Listing]:
    """Return the listings of a branch, tag or commit, newest first."""
    return [listing for name, listing in _listings(repo_id) if revision in (name, listing.commit)]


def converted_from(converted: Path) -> tuple[str, Listing] | None:
    """The repository and the commit of a conversion in our cache."""
    name = _CONVERTED.fullmatch(converted.name.replace("+adapter-", "-"))
    if name and converted.parent.name == "converted":
        for _, listing in _listings(name["repository"]):
            if listing.commit.startswith(name["commit"]):
                return name["repository"].replace("--", "/"), listing
    return None


def _listings(repo_id: str) -> list[tuple[str, Listing]]:
    """Each with the revision that was asked for."""
    dated = []
    for path in listings_folder(repo_id).glob("*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):  # The hub can be asked again.
            record = json.loads(path.read_bytes())
            sizes, kinds = dict(record.get("sizes", {})), dict(record.get("kinds", {}))
            listing = Listing(record["commit"], tuple(record["files"]), sizes, kinds)
            dated.append((int(record["saved_ns"]), (record["revision"], listing)))
    return [each for _, each in sorted(dated, key=lambda pair: pair[0], reverse=True)]


def lacks_its_adapter(converted: Path) -> bool:
    """Whether version 0.1 converted this file from a repository's default branch, and ignored
    an adapter there."""
    name = _CONVERTED.fullmatch(converted.name)
    return name is not None and any(
        listing.commit.startswith(name["commit"]) and holds_adapter(listing.files)
        for listing in remembered(name["repository"], "main")
    )
