"""Converts a model on request, into the cache or to a file of the user's."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from surefoot.convert.checkpoint import SOURCE_SUFFIXES, Checkpoint
from surefoot.convert.formats import DEFAULT_FORMAT, MIXED_FORMATS, checked_format
from surefoot.errors import InvalidArgumentError, ModelWarning
from surefoot.store.catalog.finding import find
from surefoot.store.entry import Entry
from surefoot.store.folder import checkpoint_in, convert_folder
from surefoot.store.names import hub_name
from surefoot.store.output import check_output
from surefoot.store.parts import stem_of
from surefoot.store.projectors.bringing import bring_projector, text_only_after_a_fault
from surefoot.store.projectors.converted import has_processor, has_vision, write_projector
from surefoot.store.sources import as_hub_name, expanded, local_path
from surefoot.util.atomic import scratch_beside
from surefoot.util.text_files import StrPath
from surefoot.util.warn import warn

if TYPE_CHECKING:
    from surefoot.convert.importance import Calibration

# Measures a model for a format, on a Q8_0 copy that it may write to.
Calibrator = Callable[[Path, str], "Calibration"]

_FORMAT_ENDING = re.compile(r"[-._](b?fp?16|fp?32|i?q\d(_[a-z0-9]+)+)$", re.IGNORECASE)


class Conversion(NamedTuple):
    model: Path
    projector: Path | None


def convert_model(
    name: StrPath,
    output: StrPath | None = None,
    *,
    weight_format: str = DEFAULT_FORMAT,
    revision: str | None = None,
    progress: bool = True,
    vision: bool = True,
    calibration: "Calibration | Calibrator | None" = None,
) -> Path:
    """Convert a GGUF file, or a folder or hub repository of safetensors, to `output`.

    Without `output`, safetensors go into the cache. What is made of a GGUF file or with a
    `calibration` goes into the current folder.
    With `vision`, any vision tower is written beside `output`, with `mmproj-` before its name.
    """
    return convert(name, output, weight_format, revision, progress, vision, calibration).model


def convert(
    name: StrPath,
    output: StrPath | None,
    weight_format: str,
    revision: str | None,
    progress: bool,
    vision: bool,
    calibration: "Calibration | Calibrator | None" = None,
) -> Conversion:
    weight_format, source = checked_format(weight_format), local_path(name) or _listed(name)
    if source is None and calibration is not None and weight_format == DEFAULT_FORMAT:
        parsed = hub_name(os.fspath(name))
        weight_format = checked_format(parsed.tag) if parsed and parsed.tag else weight_format
    if calibration is not None and weight_format not in MIXED_FORMATS:
        raise InvalidArgumentError(
            f"{weight_format.upper()} is too exact to gain by calibration; leave that out, or "
            "choose a smaller format, such as q4_k_m"
        )
    is_gguf = source is not None and not source.is_dir()
    if is_gguf and os.fspath(name).lower().endswith(SOURCE_SUFFIXES):
        raise InvalidArgumentError(
            f"Cannot convert the file {source}; name a GGUF file, or a folder or hub repository of "
            "safetensors"
        )
    destination = None if output is None else expanded(output)
    if destination is None and (is_gguf or calibration is not None):
        destination = _new_file_here(
            source.resolve() if source and not is_gguf else name, weight_format
        )
    if destination is not None:
        check_output(destination, source)

    order = _Order(destination, weight_format, progress, vision, calibration)
    if source is None:
        return _from_hub(name, revision, order)
    if is_gguf and destination:
        return _from_gguf(source, destination, order)
    return _from_folder(source, order)


@dataclass(frozen=True)
class _Order:
    destination: Path | None  # None is for the cache.
    weight_format: str
    progress: bool
    vision: bool
    calibration: "Calibration | Calibrator | None"

    def measured(self, write_probe: Callable[[Path], object]) -> "Calibration | None":
        """A model runs twice as fast in Q8_0, in half the memory, with all but the same
        activations. That copy goes where the user has room for models, as /tmp may be memory."""
        if not callable(self.calibration):
            return self.calibration
        assert self.destination
        with scratch_beside(self.destination) as probe:
            write_probe(probe)
            return self.calibration(probe, self.weight_format)

    def write_projector(
        self, checkpoint: Checkpoint, weight_format: str, source: Path | None
    ) -> Path | None:
        may_see = source or has_processor(checkpoint.files)  # Else the hub need not be asked.
        with text_only_after_a_fault(checkpoint.origin):
            if self.vision and self.destination and may_see and has_vision(checkpoint):
                place = self.destination.with_name(f"mmproj-{self.destination.name}")
                check_output(place, source)
                write_projector(checkpoint, place, weight_format, self.progress)
                return place
        return None

    def result(self, entry: Entry, projector: Path | None) -> Conversion:
        if self.vision and self.destination is None:
            projector = bring_projector(entry, progress=self.progress)
        return Conversion(entry.path, projector)


def _from_hub(name: StrPath, revision: str | None, order: _Order) -> Conversion:
    from surefoot.store.fetch import Request, fetch
    from surefoot.store.hub import Repository

    projector = None

    def write_beside(checkpoint: Checkpoint, weight_format: str) -> None:
        nonlocal projector
        projector = order.write_projector(checkpoint, weight_format, None)

    with as_hub_name(name, None, revision) as (tagged, _, revision):
        repo_id, _, tag = tagged.partition(":")
        plain = Request(
            Repository(repo_id), revision, DEFAULT_FORMAT, order.progress, must_convert=True
        )
        request = replace(
            plain,
            weight_format=order.weight_format,
            tag=checked_format(tag) if tag else None,
            output=order.destination,
            after_conversion=write_beside,
            calibration=order.measured(lambda probe: fetch(replace(plain, output=probe))),
        )
        entry = fetch(request)
    return order.result(entry, projector)


def _from_gguf(source: Path, destination: Path, order: _Order) -> Conversion:
    from surefoot.convert.requantizing import convert_gguf, write_probe

    how = order.weight_format, order.progress
    convert_gguf(
        source, destination, *how, order.measured(lambda at: write_probe(source, at, *how))
    )
    return Conversion(destination, None)


def _from_folder(source: Path, order: _Order) -> Conversion:
    found = order.measured(lambda at: convert_folder(source, at, DEFAULT_FORMAT, order.progress))
    path = convert_folder(source, order.destination, order.weight_format, order.progress, found)
    projector = order.write_projector(checkpoint_in(source.resolve()), order.weight_format, source)
    return order.result(Entry(str(source), path), projector)


def _listed(name: StrPath) -> Path | None:
    """The weights of a model of Ollama's, or of a created one. The hub has better sources."""
    entry = find(name) if isinstance(name, str) else None
    if entry is None or entry.origin not in ("registry", "ollama", "created"):
        return None
    given = entry.modelfile
    if entry.adapters or entry.projector or given.template or given.system or given.parameters:
        warn(
            f"Only the weights of {name} are converted, without its Modelfile, adapters or "
            "projector; `surefoot create` can add those to the new file",
            ModelWarning,
        )
    return entry.path


def _new_file_here(name: StrPath, weight_format: str) -> Path:
    stem = _FORMAT_ENDING.sub("", stem_of(Path(name).name.partition(":")[0]))
    path = Path(f"{stem}-{weight_format.upper()}.gguf").absolute()
    if os.path.lexists(path):
        raise InvalidArgumentError(f"{path} exists; name it with -o to replace it, or name another")
    return path
