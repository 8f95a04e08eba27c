"""A projector in a hub repository. It is downloaded only when it is needed."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from surefoot.errors import DownloadError
from surefoot.store import downloads
from surefoot.store.companions import Companions
from surefoot.store.entry import size_of
from surefoot.store.origins import HubOrigin
from surefoot.store.parts import first_part
from surefoot.store.projectors.beside import is_format_folder
from surefoot.store.projectors.headers import Header
from surefoot.store.projectors.pairing import Names, Setting, is_projector_name, pair, words_of
from surefoot.store.projectors.projector import Blind, Projector, Watch
from surefoot.store.selection import gguf_files


def projector_in(origin: HubOrigin, path: Path, model: Header) -> Projector | Blind:
    """It goes by the names in the commit that the model came from, so it needs no network."""
    listing, own = origin.listing, first_part(origin.file or "")
    files, title = gguf_files(listing.files), origin.repo_id.partition("/")[2]
    projectors = [name for name in files if name != own and is_projector_name(name)]
    if not projectors:
        return Blind()
    companions = Companions(listing.files, listing.sizes, listing.kinds.get)
    models = [name for name in files if name not in projectors and name not in companions]
    setting = Setting(origin.repo_id, words_of(title), is_published=True, expects_pictures=True)

    def home_of(name: str) -> str:
        *folders, file = name.split("/")
        above = folders[-2] if len(folders) > 1 else title
        is_for_format = folders and is_format_folder(folders[-1], file, above)
        return "/".join(folders[:-1] if is_for_format else folders)

    # The nearest first: a repository of several models may have a folder for each.
    found: list[str] | Blind = Blind()
    for home in (home_of(own), None):
        near = [Names.of(name) for name in projectors if home in (None, home_of(name))]
        rivals = [name for name in models if name != own and home in (None, home_of(name))]
        if home is None:  # What lies beside another model is that one's.
            taken = {home_of(name) for name in rivals} - {home_of(own), ""}
            near = [each for each in near if home_of(each.file) not in taken]
        if near:
            found = pair(Names.of(own), near, partial(_named, rivals), setting)
            break
    if isinstance(found, Blind):
        return found
    projector = published(origin, found, path)
    if projector.here and (fault := model.fault_of(projector.here)):
        return Blind(f"{projector.name} cannot serve as its projector. {fault}")
    return projector


def published(origin: HubOrigin, formats: Sequence[str], model: Path | None) -> Projector:
    """The first of one projector's formats, unless another is here already."""
    name = next(filter(origin.downloaded, formats), formats[0])
    here = origin.downloaded(name)
    size = size_of(here) if here else origin.listing.sizes.get(name, 0)
    return Projector(
        f"{name} of {origin.repo_id}", size, here, partial(download, origin, name, model)
    )


def download(origin: HubOrigin, name: str, model: Path | None, watch: Watch) -> Path:
    """The file goes with the names of `model`, so that removing the last one frees it."""

    def claim(path: Path) -> None:
        if model and not (origin.local_dir and path.is_relative_to(origin.local_dir)):
            downloads.note_addition(model, [path])

    if not (path := origin.downloaded(name)):
        from surefoot.store.hub import Repository

        # Many repositories use the same names, and nobody asked for a file to be replaced.
        is_free = origin.local_dir and not os.path.lexists(origin.local_dir / name)
        repository = Repository(
            origin.repo_id,
            origin.local_dir if is_free else None,
            origin.cache_dir,
            watch.on_download,
            watch.pause,
            on_start=claim,
        )
        try:
            path = repository.download(origin.commit, name, watch.progress and _is_large(name))
        except DownloadError as error:
            raise DownloadError(
                f"To see pictures, the model needs {name}, which is not on this disk. {error}"
            ) from error
        repository.keep(origin.commit, f"{origin.commit}:{name}")
    claim(path)
    return path


def _is_large(name: str) -> bool:
    return name.lower().endswith((".gguf", ".safetensors"))


def _named(models: Sequence[str], projector: Names) -> list[Names]:
    return [Names.of(name) for name in models]
