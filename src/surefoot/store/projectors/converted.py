"""A projector that is converted from safetensors, and cached beside its model's conversion."""

import os
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path

from surefoot.convert.checkpoint import CONFIG, Checkpoint
from surefoot.errors import ModelError, ModelFileError
from surefoot.store import downloads
from surefoot.store.cache import converted_projector_path, tower_format
from surefoot.store.entry import size_of
from surefoot.store.folder import checkpoint_in, conversion_of, remove_superseded
from surefoot.store.origins import HubOrigin
from surefoot.store.projectors.projector import Blind, Projector, Watch
from surefoot.store.projectors.published import download

_PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
_SILENT = Watch(False, None, None)


def projector_from(origin: HubOrigin | Path, model: Path) -> Projector | Blind:
    """`model` is the place in the cache of the conversion of `origin`."""
    destination = converted_projector_path(model)
    name = f"the vision tower of {origin if isinstance(origin, Path) else origin.repo_id}"
    here = destination if os.path.isfile(destination) else None
    try:
        if not here and not _has_vision(origin):
            return Blind()
    except ModelError as error:
        return Blind(f"it has no converted vision tower. {error}")
    return Projector(name, size_of(destination), here, partial(_bring, origin, model))


def write_projector(
    checkpoint: Checkpoint, destination: Path, weight_format: str, progress: bool
) -> None:
    """`weight_format` is the model's."""
    from surefoot.convert.converter import convert_projector

    convert_projector(checkpoint, destination, tower_format(weight_format), progress)


def has_vision(checkpoint: Checkpoint) -> bool:
    try:
        if b"vision_config" not in checkpoint.path_of(CONFIG).read_bytes():
            return False  # Without importing the converter.
    except OSError as error:
        raise ModelFileError(f"Cannot read {error.filename}: {error.strerror}") from None
    from surefoot.convert import converter

    return converter.has_vision(checkpoint)


def has_processor(files: Container[str]) -> bool:
    """Every published model that sees has one."""
    return any(name in files for name in _PROCESSOR_CONFIGS)


def _has_vision(origin: HubOrigin | Path) -> bool:
    if isinstance(origin, Path):
        return has_vision(checkpoint_in(origin))
    if not origin.downloaded(CONFIG):  # People delete the sources, which can be had again.
        return has_processor(origin.listing.files)
    return has_vision(_checkpoint(origin, None, _SILENT))


def _checkpoint(origin: HubOrigin, model: Path | None, watch: Watch) -> Checkpoint:
    def find_base(repo_id: str, revision: str | None) -> Checkpoint | None:
        from surefoot.store.fetch import Request, base_model
        from surefoot.store.hub import Repository

        repository = Repository(origin.repo_id, None, origin.cache_dir, *watch[1:])
        return base_model(Request(repository, None, "", watch.progress), repo_id, revision)

    path_of: Callable[[str], Path] = partial(download, origin, model=model, watch=watch)
    title = origin.repo_id.rpartition("/")[2]
    return Checkpoint(origin.repo_id, title, origin.listing.files, path_of, find_base)


def _bring(origin: HubOrigin | Path, model: Path, watch: Watch) -> Path:
    destination, weight_format = converted_projector_path(model), model.stem.rpartition("-")[2]
    if os.path.isfile(destination):
        pass
    elif isinstance(origin, HubOrigin):
        checkpoint = _checkpoint(origin, model, watch)
        write_projector(checkpoint, destination, weight_format, watch.progress)
    elif conversion_of(origin, weight_format).name == model.name:
        write_projector(checkpoint_in(origin), destination, weight_format, watch.progress)
        remove_superseded(destination, origin)
    else:
        raise ModelFileError(
            f"{origin} has changed since this model was converted from it, so its vision tower "
            "may be another's: load the folder again"
        )
    downloads.note_addition(model, [destination])
    return destination
