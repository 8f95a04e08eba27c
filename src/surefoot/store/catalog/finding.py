"""The models that are on this disk, by name. Nothing here downloads, or opens a name as a path."""

import os
from dataclasses import replace

from surefoot.convert.checkpoint import ADAPTER_CONFIG
from surefoot.errors import ModelFileError, ModelNotFoundError
from surefoot.store.catalog import ollama_store
from surefoot.store.earlier import adopt_earlier_downloads, unnamed_conversions
from surefoot.store.entry import Entry
from surefoot.store.hub_cache import keep_download
from surefoot.store.listings import lacks_its_adapter
from surefoot.store.names import normal_name, suggestion
from surefoot.store.parts import parts_of
from surefoot.store.records import NAMED, UNFINISHED


def entries() -> list[Entry]:
    """What was downloaded or created, and then what else is in Ollama's store."""
    adopt_earlier_downloads()
    own = [entry for entry in NAMED.all() if _is_usable(entry)]
    taken = {normal_name(entry.name) for entry in own}
    return own + [each for each in ollama_store.entries() if normal_name(each.name) not in taken]


def leftovers() -> list[Entry]:
    """What takes space, but cannot be run by name: conversions of folders, and unfinished pulls.
    Also adapters from the hub, and created models whose files are gone."""
    unusable = [entry for entry in NAMED.all() if not _is_usable(entry)]
    broken = [entry for entry in unusable if entry.origin != "created" and entry.size]
    orphans = [replace(each, origin="orphan") for each in unusable if each.origin == "created"]
    begun = [entry for entry in UNFINISHED.all() if not NAMED.get(entry.name)]
    unfinished = [
        replace(entry, origin="adapter" if entry.path.name == ADAPTER_CONFIG else "unfinished")
        for entry in (*broken, *begun)
    ]
    return unnamed_conversions() + unfinished + orphans


def find(name: str) -> Entry | None:
    """Case, `:latest` and the usual hosts make no difference. Raises for one that is damaged."""
    if not (entry := NAMED.get(name)):
        adopt_earlier_downloads()
        entry = NAMED.get(name)
    if entry and _is_usable(entry):
        shield(entry)
        return entry
    if entry and entry.origin == "created":
        gone = next((path for path in entry.needed_files if not os.path.isfile(path)), entry.path)
        raise ModelFileError(
            f"{entry.name} was made from {gone}, which is gone: create it again, or remove it"
        )
    return ollama_store.find(name)


def require(name: str) -> Entry:
    """As `find`, but raises `ModelNotFoundError`, with the nearest name."""
    if entry := find(name):
        return entry
    raise not_found_error(name)


def not_found_error(name: str) -> ModelNotFoundError:
    return ModelNotFoundError(f"model {name[:400]!r} not found{nearest(name)}")


def nearest(name: str) -> str:
    return suggestion(name, (entry.name for entry in entries()))


def shield(entry: Entry) -> None:
    """From `hf cache prune`."""
    keep_download(entry.path, ref_purpose(entry))


def ref_purpose(entry: Entry) -> str:
    return f"pulled as {normal_name(entry.name)}"


def _is_usable(entry: Entry) -> bool:
    if not all(map(os.path.isfile, entry.needed_files)):
        return False
    if entry.origin != "hub":
        return True
    parts = map(entry.path.with_name, parts_of(entry.path.name))
    return all(map(os.path.isfile, parts)) and not lacks_its_adapter(entry.path)
