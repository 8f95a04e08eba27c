"""Models in a local folder."""

import glob
import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from surefoot.convert.checkpoint import (
    NAMED_TEMPLATES_FOLDER,
    SOURCE_SUFFIXES,
    Checkpoint,
    holds_adapter,
    holds_checkpoint,
    is_safetensors,
)
from surefoot.errors import ModelFileError
from surefoot.store import origins
from surefoot.store.cache import converted_path
from surefoot.store.file_kinds import kind_of_file
from surefoot.store.records import files_in_use
from surefoot.store.selection import choose_gguf, no_model_error, require_converted
from surefoot.util.interrupts import reraise_interrupt, suppress

if TYPE_CHECKING:
    from surefoot.convert.importance import Calibration

_BEFORE_MERGES = {"tokenizer.json", "tokenizer.model", "vocab.txt"}  # Any of these is read instead.
# Of sentence-transformers.
_MODULE_FILES = ("*Pooling/config.json", "*Dense*/config.json", "*Dense*/model.safetensors")
_DIGEST_LENGTH = 12


def resolve_folder(folder: Path, pattern: str | None, weight_format: str, progress: bool) -> Path:
    files = _files_in(folder)
    if holds_checkpoint(files) and (pattern is None or is_safetensors(pattern)):
        if pattern is not None:
            require_converted(files + _files_below(folder), pattern, str(folder))
        return convert_folder(folder, None, weight_format, progress)
    files += _files_below(folder)
    return folder / choose_gguf(
        files,
        str(folder),
        pattern,
        weight_format=weight_format,
        sizes={name: (folder / name).stat().st_size for name in files if _is_weights(name)},
        kind_of=lambda name: kind_of_file(folder / name),
    )


def check_named_weights(path: Path) -> None:
    require_converted(_files_in(path.parent), path.name, str(path.parent))


def convert_folder(
    folder: Path,
    output: Path | None,
    weight_format: str,
    progress: bool,
    calibration: "Calibration | None" = None,
) -> Path:
    folder = folder.resolve()
    checkpoint = checkpoint_in(folder)
    destination = output or conversion_of(folder, weight_format)
    if output is not None or not os.path.isfile(destination):
        from surefoot.convert.converter import convert_checkpoint

        convert_checkpoint(checkpoint, destination, weight_format, progress, calibration)
        if output is None:
            remove_superseded(destination, folder)
    if output is None:
        origins.note_folder(destination, folder)
    return destination


def checkpoint_in(folder: Path) -> Checkpoint:
    files = _files_in(folder)
    if not holds_checkpoint(files):
        raise no_model_error(files, str(folder), converting=True)
    templates = folder / NAMED_TEMPLATES_FOLDER
    if os.path.isdir(templates):
        files += [f"{templates.name}/{name}" for name in _files_in(templates)]
    for pattern in _MODULE_FILES:
        files += _files_below(folder, pattern)
    return Checkpoint(str(folder), _title(folder), files, folder.joinpath)


def conversion_of(folder: Path, weight_format: str) -> Path:
    """Where the cache has, or would have, what the folder holds now."""
    version = _fingerprint(folder, checkpoint_in(folder).files)
    return converted_path(_source_name(folder), version, weight_format)


def adapter_in(folder: Path) -> Checkpoint:
    """Only the files of a PEFT adapter, whatever lies beside them."""
    files = [name for name in _files_in(folder) if holds_adapter([name])]
    return Checkpoint(str(folder), _title(folder), files, folder.joinpath)


def adapter_conversion_of(folder: Path, variant: str) -> Path:
    version = _fingerprint(folder, adapter_in(folder).files)
    return converted_path(_source_name(folder), version, variant)


def conversions_of(folder: Path) -> list[Path]:
    pattern = converted_path(glob.escape(_source_name(folder.resolve())), "*", "*")
    return sorted(pattern.parent.glob(pattern.name))


def _title(folder: Path) -> str:
    return os.fsencode(folder.name).decode(errors="replace")


def _source_name(folder: Path) -> str:
    """Cut short, to stay within the file system's limit."""
    return f"{folder.name[:40]}-{_digest(str(folder))}"


def _files_in(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if _is_visible_file(folder / name))
    except OSError as error:
        reraise_interrupt()
        raise ModelFileError(f"Cannot read the folder {folder}: {error.strerror}") from error


def _files_below(folder: Path, pattern: str = "*/*") -> list[str]:
    """Repositories nest files one level deep. Going deeper could mean walking a whole disk."""
    names = glob.glob(pattern, root_dir=folder)
    return [Path(name).as_posix() for name in names if _is_visible_file(folder / name)]


def _is_weights(name: str) -> bool:
    return name.lower().endswith((".gguf", ".safetensors"))


def _is_visible_file(path: Path) -> bool:
    # macOS leaves a hidden `._model.gguf` beside each file that it copies.
    return not path.name.startswith(".") and os.path.isfile(path)


def _fingerprint(folder: Path, files: Collection[str]) -> str:
    """Sizes and times stand for the contents, which would take too long to hash at each start.

    A folder's must never change with the release: saved states fit only its first conversion.
    """
    suffixes = SOURCE_SUFFIXES + (("merges.txt",) if _BEFORE_MERGES.isdisjoint(files) else ())
    sources = [name for name in files if name.lower().endswith(suffixes)]
    stats = {name: (folder / name).stat() for name in sources}
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    # Version 0.1 counted an adapter's files, but left it out of the conversion.
    return _digest((stamps, "adapter") if holds_adapter(files) else stamps)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_DIGEST_LENGTH]


def remove_superseded(current: Path, folder: Path) -> None:
    """A folder that training overwrites again and again must not fill the cache."""
    source, weight_format = _source_name(folder), current.stem.rpartition("-")[2]
    any_version = converted_path(glob.escape(source), "?" * _DIGEST_LENGTH, weight_format)
    for path in current.parent.glob(any_version.name):
        if path != current and os.path.realpath(path) not in files_in_use():
            with suppress(OSError):
                path.unlink()
                origins.forget(path)
