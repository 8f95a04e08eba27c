"""Converts safetensors on request, into the cache or to a file of the user's."""

from pathlib import Path
from typing import NamedTuple

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.formats import DEFAULT_FORMAT, checked_format
from surefoot.errors import InvalidArgumentError
from surefoot.store.entry import Entry
from surefoot.store.folder import checkpoint_in, convert_folder
from surefoot.store.output import check_output
from surefoot.store.projectors.bringing import bring_projector, text_only_after_a_fault
from surefoot.store.projectors.converted import has_processor, has_vision, write_projector
from surefoot.store.sources import as_hub_name, expanded, local_path
from surefoot.util.text_files import StrPath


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
) -> Path:
    """Convert a folder or hub repository of safetensors, to `output` or else into the cache.

    With `vision`, any vision tower is written beside `output`, with `mmproj-` before its name.
    """
    return convert(name, output, weight_format, revision, progress, vision).model


def convert(
    name: StrPath,
    output: StrPath | None,
    weight_format: str,
    revision: str | None,
    progress: bool,
    vision: bool,
) -> Conversion:
    weight_format, folder = checked_format(weight_format), local_path(name)
    destination, written = None if output is None else expanded(output), None
    if destination is not None:
        check_output(destination, folder)

    def write_beside(checkpoint: Checkpoint, weight_format: str) -> None:
        nonlocal written
        may_see = folder or has_processor(checkpoint.files)  # Else the hub need not be asked.
        with text_only_after_a_fault(checkpoint.origin):
            if vision and destination and may_see and has_vision(checkpoint):
                check_output(place := destination.with_name(f"mmproj-{destination.name}"), folder)
                write_projector(checkpoint, place, weight_format, progress)
                written = place

    if folder is None:
        with as_hub_name(name, None, revision) as (tagged, _, revision):
            from surefoot.store.fetch import Request, fetch
            from surefoot.store.hub import Repository

            repo_id, _, tag = tagged.partition(":")
            request = Request(
                Repository(repo_id),
                revision,
                weight_format,
                progress,
                tag=checked_format(tag) if tag else None,
                must_convert=True,
                output=destination,
                after_conversion=write_beside,
            )
            entry = fetch(request)
    elif folder.is_dir():
        entry = Entry(str(folder), convert_folder(folder, destination, weight_format, progress))
        write_beside(checkpoint_in(folder.resolve()), weight_format)
    else:
        raise InvalidArgumentError(
            f"Cannot convert the file {folder}; name a folder or hub repository of safetensors"
        )
    if vision and destination is None:
        written = bring_projector(entry, progress=progress)
    return Conversion(entry.path, written)
