"""The models in a folder of many, such as LM Studio's `PUBLISHER/MODEL/FILE.gguf`."""

import functools
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from surefoot.convert.checkpoint import holds_checkpoint
from surefoot.errors import ModelNotFoundError
from surefoot.store.companions import Companions
from surefoot.store.entry import Entry
from surefoot.store.file_kinds import Kind, kind_of_file
from surefoot.store.parts import parts_of, stem_of
from surefoot.store.selection import choose_gguf, gguf_files, tag_for
from surefoot.util.interrupts import suppress

# Publisher, model, and a folder for each format. Going deeper could mean walking a whole disk.
_DEEPEST = 3


def models_in(folder: Path) -> list[tuple[Entry, list[str]]]:
    """Each with its other names. The path of a model of safetensors is its folder, and there are
    none if that is `folder` itself."""
    found: list[tuple[str, Path, list[str]]] = []
    for place, files in _walk(folder, 0, set()):
        inside = place.relative_to(folder).parts
        if holds_checkpoint(files):
            found += [(place.name, place, ["/".join(inside)])] * bool(inside)
            continue
        models, usual = _models_among(place, files), None
        with suppress(ModelNotFoundError):
            usual = choose_gguf(models, str(place))
        homes = ["/".join(inside[:2]), *inside[1:2]] if inside else []
        for file in models:
            names = ["/".join([*inside, stem_of(file)]), "/".join([*inside, file]), file]
            names += [f"{home}:{tag_for(file, models)}" for home in homes]
            found.append((stem_of(file), place / file, names + homes * (file == usual)))
    counts = Counter(name.lower() for name, _, _ in found)
    return [
        (Entry(name if counts[name.lower()] == 1 else others[0], path), others)
        for name, path, others in found
    ]


def _walk(folder: Path, depth: int, seen: set[str]) -> Iterator[tuple[Path, list[str]]]:
    if (real := os.path.realpath(folder)) in seen:  # Through a link.
        return
    seen.add(real)
    names = []
    with suppress(OSError):
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    files = [name for name in names if os.path.isfile(folder / name)]
    yield folder, files
    if depth < _DEEPEST and not holds_checkpoint(files):
        for name in names:
            if os.path.isdir(folder / name):
                yield from _walk(folder / name, depth + 1, seen)


def _models_among(folder: Path, files: list[str]) -> list[str]:
    stats = {}
    for name in files:
        with suppress(OSError):
            stats[name] = (folder / name).stat()
    kinds = {
        name: _kind(folder / name, stats[name].st_mtime_ns)
        for name in gguf_files(stats)
        if all(part in stats for part in parts_of(name))
    }
    companions = Companions(stats, {name: each.st_size for name, each in stats.items()}, kinds.get)
    return [name for name, kind in kinds.items() if kind == "model" and name not in companions]


@functools.lru_cache(maxsize=4096)
def _kind(path: Path, modified: int) -> Kind | None:
    return kind_of_file(path)
