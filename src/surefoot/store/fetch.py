"""Getting a model from a hub repository: from this disk if possible, else by download."""

import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from surefoot.convert.checkpoint import (
    CONFIG,
    Checkpoint,
    holds_adapter,
    holds_checkpoint,
    is_safetensors,
)
from surefoot.convert.formats import DEFAULT_FORMAT, WEIGHT_FORMATS
from surefoot.errors import DownloadError, InvalidArgumentError, ModelNotFoundError, ModelWarning
from surefoot.store import downloads
from surefoot.store.cache import commit_version, converted_path
from surefoot.store.earlier import adopt_earlier_downloads
from surefoot.store.entry import Entry
from surefoot.store.file_kinds import Kind, kind_of_file
from surefoot.store.hub import Repository, is_commit
from surefoot.store.hub_errors import RepositoryNotFoundError
from surefoot.store.listings import Listing, remember, remembered
from surefoot.store.origins import HubOrigin, note_download
from surefoot.store.parts import first_part, parts_of
from surefoot.store.selection import (
    choose_gguf,
    matching_files,
    no_model_error,
    require_converted,
    tag_for,
)
from surefoot.util.atomic import atomic_write
from surefoot.util.interrupts import suppress

if TYPE_CHECKING:
    from surefoot.convert.importance import Calibration

_DEFAULT_BRANCH = "main"


class _MissingPartError(ModelNotFoundError):
    def __init__(self, name: str, origin: str) -> None:
        super().__init__(f"{origin} lacks {name}, a part of the split model: choose another file")
        self.name = name


@dataclass(frozen=True)
class Request:
    repository: Repository
    revision: str | None
    weight_format: str
    progress: bool
    pattern: str | None = None
    tag: str | None = None
    additional_files: Sequence[str] = ()
    must_convert: bool = False
    output: Path | None = None  # Where a conversion goes instead of the cache.
    after_conversion: Callable[[Checkpoint, str], None] | None = None  # Is also told the format.
    calibration: "Calibration | None" = None  # Needs `output`.
    used: list[Path] = field(default_factory=list)  # Grows as files are found or downloaded.

    @property
    def is_catalogued(self) -> bool:
        """What goes to a folder that the user chose is the user's."""
        return self.repository.local_dir is None and self.repository.cache_dir is None

    def name(self, tag: str | None = None) -> str:
        is_format_chosen = self.weight_format != DEFAULT_FORMAT
        tag = self.tag or (self.weight_format if is_format_chosen else tag)
        return downloads.name_of(self.repository.repo_id, tag, self.revision)


def fetch(request: Request) -> Entry:
    adopt_earlier_downloads()
    if not request.is_catalogued:
        return _fetch(request)

    def claim(partial: Path) -> None:
        downloads.note_unfinished(request.name(), [*request.used, partial])

    entry = _fetch(replace(request, repository=replace(request.repository, on_start=claim)))
    if request.output is not None:  # The file is the user's, but `rm` is to find its sources.
        downloads.note_unfinished(request.name(), request.used)
        return entry
    return downloads.note(entry, begun_as=request.name())


def _fetch(request: Request) -> Entry:
    repository, repo_id = request.repository, request.repository.repo_id
    revision = request.revision or _DEFAULT_BRANCH
    known = remembered(repo_id, revision)
    # Naming a branch or tag is how a user asks what it holds now.
    refreshing = bool(request.revision) and not is_commit(revision)
    if not refreshing and isinstance(path := _from_disk(request, known), Entry):
        return path

    try:
        listing = repository.list_files(revision)
    except DownloadError as error:
        downloaded = repository.list_downloaded(revision)
        path = _from_disk(request, [*known, downloaded] if downloaded else known)
        if isinstance(path, _MissingPartError):
            raise DownloadError(f"The part {path.name} is missing. {error}") from error
        if path is None:
            raise
        if refreshing:
            message = f"Cannot ask the hub about {revision} of {repo_id}; using the cached copy"
            warnings.warn(message, ModelWarning, stacklevel=2)
        return path

    path = _obtain(request, _Online(request, listing))
    remember(repo_id, revision, listing)
    return path


@dataclass(frozen=True)
class _OnDisk:
    """A commit's files, as far as they have been downloaded."""

    request: Request
    listing: Listing

    def path_of(self, name: str) -> Path:
        repository = self.request.repository
        path = repository.find_downloaded(self.listing.commit, name)
        if path is None and name != first_part(name):
            raise _MissingPartError(name, repository.repo_id)
        if path is None:
            raise ModelNotFoundError(f"{name} of {repository.repo_id} has not been downloaded")
        self.request.used.append(path)
        return path

    def kind_of(self, name: str) -> Kind | None:
        if name in self.listing.kinds:
            return self.listing.kinds[name]
        path = self.request.repository.find_downloaded(self.listing.commit, name)
        return None if path is None else kind_of_file(path)

    def keep(self, name: str) -> None:
        """Shields the model that `name` stands for from `hf cache prune`."""
        revision = self.request.revision or _DEFAULT_BRANCH
        self.request.repository.set_branch(revision, self.listing.commit, is_current=False)
        self.request.repository.keep(self.listing.commit, f"{revision}:{name}")

    def checkpoint(self) -> Checkpoint:
        repo_id = self.request.repository.repo_id
        title, find_base = repo_id.rpartition("/")[2], partial(base_model, self.request)
        return Checkpoint(repo_id, title, self.listing.files, self.path_of, find_base)


class _Online(_OnDisk):
    def path_of(self, name: str) -> Path:
        repository, commit = self.request.repository, self.listing.commit
        is_weights = not name.endswith((".json", ".jinja", ".model", ".txt"))
        path = repository.download(commit, name, self.request.progress and is_weights)
        # At once, so that whole files outlast an interruption and a pruning.
        repository.set_branch(self.request.revision or _DEFAULT_BRANCH, commit, is_current=True)
        self.request.used.append(path)
        return path

    def kind_of(self, name: str) -> Kind | None:
        if kind := self.request.repository.read_kind(self.listing.commit, name):
            self.listing.kinds[name] = kind
        return kind


def _from_disk(request: Request, listings: list[Listing]) -> Entry | _MissingPartError | None:
    missing = None
    for listing in listings:
        try:
            return _obtain(request, _OnDisk(request, listing))
        except _MissingPartError as error:
            missing = error
        except ModelNotFoundError:
            pass
    return missing


def _obtain(request: Request, source: _OnDisk) -> Entry:
    request.used.clear()
    origin, files = request.repository.repo_id, source.listing.files
    gguf_file = _choose(request, source)
    # All patterns are checked before the first download starts.
    extras = [matching_files(files, extra, origin) for extra in request.additional_files]
    parts = parts_of(gguf_file) if gguf_file else []
    if missing := [name for name in parts if name not in files]:
        raise _MissingPartError(missing[0], origin)
    paths = [source.path_of(name) for name in parts] or [_convert(request, source)]
    for names in extras:
        for name in names:
            source.path_of(name)
    source.keep(gguf_file or CONFIG)
    if request.output is None:
        folders = request.repository.local_dir, request.repository.cache_dir
        note_download(paths[0], HubOrigin(origin, source.listing, gguf_file, *folders))
    tag = None
    if gguf_file and request.pattern is not None:
        tag = tag_for(gguf_file, files)
    elif not gguf_file and any(name.lower().endswith(".gguf") for name in files):
        tag = "converted"  # The plain name stands for one of those.
    sources = tuple(path for path in dict.fromkeys(request.used) if path != paths[0])
    return Entry(request.name(tag), paths[0], "hub", sources=sources)


def _choose(request: Request, source: _OnDisk) -> str | None:
    """Return the GGUF file to use, or None to convert the safetensors."""
    files, origin = source.listing.files, request.repository.repo_id
    convertible = holds_checkpoint(files)
    choose = partial(
        choose_gguf,
        files,
        origin,
        weight_format=request.weight_format,
        sizes=source.listing.sizes,
        kind_of=source.kind_of,
    )
    if request.must_convert:
        if not convertible:
            raise no_model_error(files, origin, converting=True)
        return None
    if request.pattern is not None:
        if convertible and is_safetensors(request.pattern):
            require_converted(files, request.pattern, origin)
            return None
        return choose(request.pattern)
    if convertible and request.tag is None and request.weight_format != DEFAULT_FORMAT:
        return None
    try:
        return choose(tag=request.tag)
    except ModelNotFoundError as error:
        if not convertible:
            raise
        if _conversion_format(request) not in WEIGHT_FORMATS:
            raise ModelNotFoundError(
                f"{origin} has no single GGUF file tagged {request.tag}; its safetensors can be "
                f"converted to {', '.join(WEIGHT_FORMATS)}"
            ) from error
        return None


def _conversion_format(request: Request) -> str:
    chosen = (request.tag or request.weight_format).lower()
    if request.weight_format not in (chosen, DEFAULT_FORMAT):
        raise InvalidArgumentError(
            f"Give either the tag {request.tag} or the format {request.weight_format}"
        )
    return chosen


def _convert(request: Request, source: _OnDisk) -> Path:
    repo_id, weight_format = request.repository.repo_id, _conversion_format(request)
    version = commit_version(source.listing.commit, holds_adapter(source.listing.files))
    cached = converted_path(repo_id, version, weight_format)
    destination = request.output or cached
    if request.calibration or not os.path.isfile(cached):
        from surefoot.convert.converter import convert_checkpoint

        convert_checkpoint(
            source.checkpoint(), destination, weight_format, request.progress, request.calibration
        )
    elif destination != cached:
        with atomic_write(destination) as draft:
            shutil.copyfile(cached, draft)
    if request.after_conversion:

        def path_of(name: str) -> Path:
            with suppress(ModelNotFoundError):
                return source.path_of(name)
            return _Online(request, source.listing).path_of(name)

        request.after_conversion(replace(source.checkpoint(), path_of=path_of), weight_format)
    return destination


def base_model(adapter: Request, repo_id: str, revision: str | None) -> Checkpoint | None:
    """None is for the adapter's own repository, or for a folder on its maker's machine."""
    if repo_id.lower() == adapter.repository.repo_id.lower():
        return None
    try:
        repository = replace(adapter.repository, repo_id=repo_id, local_dir=None)
        listing = repository.list_files(revision or _DEFAULT_BRANCH)
    except RepositoryNotFoundError:
        return None
    if not holds_checkpoint(listing.files):
        raise no_model_error(listing.files, f"{repo_id}, the adapter's base,", converting=True)
    request = Request(
        repository, revision, adapter.weight_format, adapter.progress, used=adapter.used
    )
    return _Online(request, listing).checkpoint()
