"""Finds a model's projector. That is quick: what is missing is brought at the first picture."""

import os
from collections.abc import Iterator
from pathlib import Path

from surefoot.errors import ModelError
from surefoot.native.model_file import ModelFile
from surefoot.store.entry import Entry
from surefoot.store.hub_cache import CacheFolder
from surefoot.store.names import is_blob_name
from surefoot.store.origins import origin_of
from surefoot.store.projectors.beside import projector_beside
from surefoot.store.projectors.converted import projector_from
from surefoot.store.projectors.given import named_projector
from surefoot.store.projectors.headers import Header, header_at, header_of
from surefoot.store.projectors.projector import Blind, Projector
from surefoot.store.projectors.published import projector_in

_MOST_LINKS = 8


def find_projector(path: Path, model: ModelFile, given: str | None = None) -> Projector | Blind:
    """`model` is the open file at `path`. Without `given`, it uses no network and never raises.

    `given` is a path, a file of the model's repository or a hub name. If that is missing, damaged
    or another model's, it raises a `ModelError`.
    """
    return _find(path, header_of(model), given, offline=False)


def projector_of(
    entry: Entry, given: str | None = None, *, offline: bool = False
) -> Projector | Blind:
    """What loading the entry would find, or the `ModelError` that it would raise."""
    given = given or (str(entry.projector) if entry.projector else None)
    return _find(entry.path, header_at(entry.path.absolute()), given, offline)


def can_see(entry: Entry, given: str | None = None) -> bool:
    """Each header is read only once."""
    try:
        return isinstance(projector_of(entry, given), Projector)
    except ModelError:
        return False


def _find(path: Path, model: Header, given: str | None, offline: bool) -> Projector | Blind:
    # A manifest names its layer whatever that is, and text must work without it.
    if given and is_blob_name(os.path.basename(given)):
        return _if_usable(Path(given), model, "projector")
    if given:
        projector = named_projector(given, path, offline)
        if projector.here and (fault := model.fault_of(projector.here)):
            raise type(fault)(f"{projector.name} cannot be the projector of {path}. {fault}")
        return projector
    if model.holds_tower:
        return _if_usable(path, model, "vision tower")
    blind = Blind()
    for place in _places(path):
        if isinstance(found := _search(place, model), Projector):
            return found
        blind = found if blind == Blind() else blind
    return blind


def _if_usable(path: Path, model: Header, noun: str) -> Projector | Blind:
    fault = model.fault_of(path.absolute())
    return Blind(f"its {noun} cannot be used. {fault}") if fault else Projector.at(path)


def _search(path: Path, model: Header) -> Projector | Blind:
    origin = origin_of(path)
    if origin is None:
        return projector_beside(path, model)
    if isinstance(origin, Path) or origin.file is None:
        return projector_from(origin, path)
    found = projector_in(origin, path, model)
    return projector_beside(path, model) if found == Blind() and origin.local_dir else found


def _places(path: Path) -> Iterator[Path]:
    """The model's path, and those that it links to."""
    path = Path(os.path.abspath(path))
    for _ in range(_MOST_LINKS):
        cache = CacheFolder.around(path)
        if cache and path.parent == cache.path / "blobs":
            links = sorted((cache.path / "snapshots").rglob("*.gguf"))
            yield from (link for link in links if os.path.realpath(link) == os.path.realpath(path))
            return
        yield path
        if cache or not path.is_symlink():
            return
        path = Path(os.path.normpath(Path(os.path.realpath(path.parent), path.readlink())))
