"""Where a conversion may be written. It takes the place of whatever has that name."""

import os
from pathlib import Path

from surefoot.convert.checkpoint import SOURCE_SUFFIXES, is_safetensors
from surefoot.errors import InvalidArgumentError
from surefoot.store.cache import cache_root
from surefoot.store.hub_cache import CacheFolder
from surefoot.store.names import is_blob_name
from surefoot.store.parts import parts_of


def check_output(path: Path, source: Path | None) -> None:
    """`source` is the folder or the GGUF file that is converted."""
    if objection := _objection(path, source):
        raise InvalidArgumentError(
            f"Cannot write the model to {path}: {objection}; name a .gguf file that is new, or "
            "that may be replaced"
        )


def _objection(path: Path, source: Path | None) -> str | None:
    from surefoot.store.hub import default_cache

    # A link is replaced, not followed, so this is the name that is written.
    place = Path(os.path.realpath(path.parent), path.name)
    if is_safetensors(path.name) or (source is not None and _is_source(place, source)):
        return "that is the name of a source file"
    if place.is_relative_to(default_cache()) or CacheFolder.around(place):
        return "it is in the hub's cache, whose files other programs trust"
    if place.is_relative_to(os.path.realpath(cache_root())):
        return "it is in Surefoot's cache, whose files are known by their names"
    if is_blob_name(path.name):
        return "it is in Ollama's store, whose files are known by their hashes"
    if not os.path.exists(path):
        return None
    is_device_link = place.parts[1:2] in (("dev",), ("proc",)) and path.is_symlink()
    if not os.path.isfile(path) or is_device_link:
        return "it is not a regular file"
    if not os.access(path, os.R_OK | os.W_OK):
        return "it is protected from this user"
    with path.open("rb") as file:  # An empty one is what `mktemp` makes.
        return None if file.read(4) in (b"GGUF", b"") else "it exists, and is not a GGUF file"


def _is_source(place: Path, source: Path) -> bool:
    """Or would be taken for one the next time."""
    if not source.is_dir():
        parts = [source.with_name(name) for name in parts_of(source.name)]
        return os.path.exists(place) and any(p.exists() and p.samefile(place) for p in parts)
    folder = Path(os.path.realpath(source))
    if place.is_relative_to(folder) and place.name.lower().endswith((*SOURCE_SUFFIXES, ".txt")):
        return True
    links = (link for link in folder.glob("*") if link.name.lower().endswith(SOURCE_SUFFIXES))
    return any(Path(os.path.realpath(link)) == place for link in links)
