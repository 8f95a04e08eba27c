"""Finds a model's projector. That is quick: what is missing is brought at the first picture."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from surefoot.errors import ModelError
from surefoot.native.model_file import ModelFile
from surefoot.store.entry import Entry
from surefoot.store.hub_cache import CacheFolder
from surefoot.store.opening import open_companion
from surefoot.store.origins import origin_of
from surefoot.store.projectors import headers
from surefoot.store.projectors.beside import projector_beside
from surefoot.store.projectors.converted import projector_from
from surefoot.store.projectors.given import named_projector
from surefoot.store.projectors.projector import Blind, Projector
from surefoot.store.projectors.published import projector_in

_BLOB = re.compile(r"sha256-[0-9a-f]{64}")
_MOST_LINKS = 8


def find_projector(path: Path, model: ModelFile, given: str | None = None) -> Projector | Blind:
    """`model` is the open file at `path`. Without `given`, it uses no network and never raises.

    `given` is a path, a file of the model's repository or a hub name. If that is missing, damaged
    or another model's, it raises a `ModelError`.
    """
    if given:
        return _given(given, path, model)
    if headers.holds_tower(model):
        fault = headers.fault_of(path, model)
        return Blind(f"its vision tower cannot be used. {fault}") if fault else Projector.at(path)
    blind = Blind()
    for place in _places(path):
        if isinstance(found := _search(place, model), Projector):
            return found
        blind = found if blind == Blind() else blind
    return blind


def projector_of(entry: Entry, given: str | None = None) -> Projector | Blind:
    """What loading the entry would find. It never raises."""
    given = given or (str(entry.projector) if entry.projector else None)
    try:
        with open_companion(entry.path) as model:
            assert model
            return find_projector(entry.path, model, given)
    except ModelError as error:
        return Blind(str(error))


def can_see(entry: Entry, given: str | None = None) -> bool:
    return isinstance(projector_of(entry, given), Projector)


def _given(given: str, path: Path, model: ModelFile) -> Projector | Blind:
    # A manifest names its layer, whatever that is, and text must work without it.
    if _BLOB.fullmatch(os.path.basename(given)):
        fault = headers.fault_of(Path(given), model)
        return (
            Blind(f"its projector cannot be used. {fault}") if fault else Projector.at(Path(given))
        )
    projector = named_projector(given, path)
    if projector.here:
        headers.check(projector.here, model)
    return projector


def _search(path: Path, model: ModelFile) -> Projector | Blind:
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
