"""Converts a model on request, into the cache or to a file of the user's."""

import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from surefoot.convert.checkpoint import SOURCE_SUFFIXES, Checkpoint
from surefoot.convert.formats import DEFAULT_FORMAT, MIXED_FORMATS, checked_format
from surefoot.errors import InvalidArgumentError, StorageError
from surefoot.store.entry import Entry
from surefoot.store.folder import checkpoint_in, convert_folder
from surefoot.store.names import hub_name
from surefoot.store.output import check_output
from surefoot.store.parts import stem_of
from surefoot.store.projectors.bringing import bring_projector, text_only_after_a_fault
from surefoot.store.projectors.converted import has_processor, has_vision, write_projector
from surefoot.store.sources import as_hub_name, expanded, local_path
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.text_files import StrPath

if TYPE_CHECKING:
    from surefoot.convert.importance import Calibration

# Measures a GGUF file of the model, which is only lent to it.
Calibrator = Callable[[Path], "Calibration"]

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
    weight_format, source = checked_format(weight_format), local_path(name)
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
    destination, written = None if output is None else expanded(output), None
    if destination is None and (is_gguf or calibration is not None):
        destination = _new_file_here(
            source.resolve() if source and not is_gguf else name, weight_format
        )
    if destination is not None:
        check_output(destination, source)

    def measured(write_probe: Callable[[Path], Path]) -> "Calibration | None":
        if callable(calibration) and destination:
            return _measure_beside(destination, write_probe, calibration)
        return None if callable(calibration) else calibration

    def write_beside(checkpoint: Checkpoint, weight_format: str) -> None:
        nonlocal written
        may_see = source or has_processor(checkpoint.files)  # Else the hub need not be asked.
        with text_only_after_a_fault(checkpoint.origin):
            if vision and destination and may_see and has_vision(checkpoint):
                check_output(place := destination.with_name(f"mmproj-{destination.name}"), source)
                write_projector(checkpoint, place, weight_format, progress)
                written = place

    if source is None:
        with as_hub_name(name, None, revision) as (tagged, _, revision):
            from surefoot.store.fetch import Request, fetch
            from surefoot.store.hub import Repository

            repo_id, _, tag = tagged.partition(":")
            plain = Request(
                Repository(repo_id), revision, DEFAULT_FORMAT, progress, must_convert=True
            )
            request = replace(
                plain,
                weight_format=weight_format,
                tag=checked_format(tag) if tag else None,
                output=destination,
                after_conversion=write_beside,
                calibration=measured(lambda probe: fetch(replace(plain, output=probe)).path),
            )
            entry = fetch(request)
    elif is_gguf and destination:
        from surefoot.convert.requantizing import convert_gguf, runnable_copy

        found = measured(lambda probe: runnable_copy(source, probe, weight_format, progress))
        convert_gguf(source, destination, weight_format, progress, found)
        return Conversion(destination, None)
    else:
        found = measured(lambda probe: convert_folder(source, probe, DEFAULT_FORMAT, progress))
        entry = Entry(
            str(source), convert_folder(source, destination, weight_format, progress, found)
        )
        write_beside(checkpoint_in(source.resolve()), weight_format)
    if vision and destination is None:
        written = bring_projector(entry, progress=progress)
    return Conversion(entry.path, written)


def _new_file_here(name: StrPath, weight_format: str) -> Path:
    stem = _FORMAT_ENDING.sub("", stem_of(Path(name).name.partition(":")[0]))
    path = Path(f"{stem}-{weight_format.upper()}.gguf").absolute()
    if os.path.lexists(path):
        raise InvalidArgumentError(f"{path} exists; name it with -o to replace it, or name another")
    return path


def _measure_beside(
    destination: Path, write_probe: Callable[[Path], Path], calibrate: Calibrator
) -> "Calibration":
    """A model runs twice as fast in Q8_0, in half the memory, with all but the same activations.
    That copy goes where the user has room for models, as /tmp may be memory."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory("", "surefoot-calibration-", destination.parent, True)
    except OSError as error:
        reraise_interrupt()
        raise StorageError(
            f"Cannot write {destination}: {error.strerror}; choose a writable folder"
        ) from error
    with scratch as folder:
        return calibrate(write_probe(Path(folder, "model.gguf")))
