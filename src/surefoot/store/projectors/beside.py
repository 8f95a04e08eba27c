"""A projector that lies beside its model."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from surefoot.store.hub_cache import CacheFolder
from surefoot.store.parts import first_part, stem_of
from surefoot.store.projectors import headers
from surefoot.store.projectors.headers import Header
from surefoot.store.projectors.pairing import (
    Names,
    Setting,
    is_projector_name,
    pair,
    words_of,
)
from surefoot.store.projectors.projector import Blind, Projector
from surefoot.store.selection import gguf_files
from surefoot.util.interrupts import suppress


def projector_beside(path: Path, model: Header) -> Projector | Blind:
    """In its folder, or else in the one above, if its own is only for one of its formats."""
    found = _in_folder(path.parent, path, model)
    if found == Blind() and is_format_folder(path.parent.name, path.name, path.parent.parent.name):
        return _in_folder(path.parent.parent, path, model)
    return found


def is_format_folder(folder: str, model: str, above: str) -> bool:
    """Such as `Q4_K_M`, or `Model-7B-Q4_K_M` in a folder that is named after that model."""
    words = words_of(folder)
    if not words:
        return any(map(str.isdigit, folder)) and folder.lower() in model.lower()
    return folder == stem_of(model) and (words <= words_of(above) or not words_of(above))


def files_in(folder: Path) -> list[str]:
    with suppress(OSError):
        names = gguf_files(name for name in os.listdir(folder) if not name.startswith("."))
        return [name for name in names if os.path.isfile(folder / name)]
    return []


def _in_folder(folder: Path, path: Path, model: Header) -> Projector | Blind:
    files, own = files_in(folder), first_part(path.relative_to(folder).as_posix())
    candidates = [name for name in files if name != own and is_projector_name(name)]
    if not candidates:
        return Blind()
    faults = {name: model.fault_of(folder / name) for name in candidates}
    named = [Names.of(name, headers.titles_of(folder / name)) for name in candidates]
    cache = CacheFolder.around(path)
    setting = Setting(
        place=str(folder),
        home=words_of(cache.repo_id.partition("/")[2] if cache else folder.name),
        is_published=cache is not None,
        expects_pictures=model.expects_pictures(path),
    )

    def rivals_for(projector: Names) -> Iterator[Names]:
        for name in set(files) - {own, *candidates}:
            if faults[projector.file] or headers.fits(folder / projector.file, folder / name):
                yield Names.of(name, headers.titles_of(folder / name))

    names = Names.of(own, model.titles)
    found = pair(names, [each for each in named if not faults[each.file]], rivals_for, setting)
    if not isinstance(found, Blind):
        return Projector.at(folder / found[0])
    # One that was meant for this model explains more than that there is none. For a model that is
    # made for pictures, that is any which no other model claims, as in a publisher's repository.
    lenient = replace(setting, is_published=setting.is_published or setting.expects_pictures)
    meant = pair(names, [each for each in named if faults[each.file]], rivals_for, lenient)
    if found == Blind() and not isinstance(meant, Blind):
        return Blind(f"{folder / meant[0]} cannot serve as its projector. {faults[meant[0]]}")
    return found
