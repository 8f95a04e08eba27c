"""Getting a model from a hub repository: from this disk if possible, else by download."""

import os
import re
import shutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from surefoot.errors import DownloadError, ModelNotFoundError, ModelWarning
from surefoot.store.atomic import atomic_write
from surefoot.store.cache import converted_path
from surefoot.store.checkpoint import Checkpoint, holds_checkpoint, is_safetensors
from surefoot.store.formats import DEFAULT_FORMAT, WEIGHT_FORMATS
from surefoot.store.hub import Repository
from surefoot.store.listings import Listing, remember, remembered
from surefoot.store.parts import first_part, parts_of
from surefoot.store.selection import choose_gguf, matching_files, no_model_error

_DEFAULT_BRANCH = "main"
_COMMIT = re.compile(r"[0-9a-f]{40}")

PathOf = Callable[[str], Path]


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


def fetch(request: Request) -> Path:
    repository, repo_id = request.repository, request.repository.repo_id
    revision = request.revision or _DEFAULT_BRANCH
    known = remembered(repo_id, revision)
    # Naming a branch or tag is how a user asks what it holds now.
    refreshing = bool(request.revision) and not _COMMIT.fullmatch(revision)
    if not refreshing and isinstance(path := _from_disk(request, known), Path):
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

    def download(name: str) -> Path:
        is_weights = not name.endswith((".json", ".jinja", ".model", ".txt"))
        return repository.download(listing.commit, name, request.progress and is_weights)

    path = _obtain(request, listing, download)
    remember(repo_id, revision, listing)
    return path


def _from_disk(request: Request, listings: list[Listing]) -> Path | _MissingPartError | None:
    missing = None
    for listing in listings:
        try:
            return _obtain(request, listing, partial(_downloaded, request.repository, listing))
        except _MissingPartError as error:
            missing = error
        except ModelNotFoundError:
            pass
    return missing


def _downloaded(repository: Repository, listing: Listing, name: str) -> Path:
    path = repository.find_downloaded(listing.commit, name)
    if path is None and name != first_part(name):
        raise _MissingPartError(name, repository.repo_id)
    if path is None:
        raise ModelNotFoundError(f"{name} of {repository.repo_id} has not been downloaded")
    return path


def _obtain(request: Request, listing: Listing, path_of: PathOf) -> Path:
    origin = request.repository.repo_id
    gguf_file = _choose(request, listing)
    # All patterns are checked before the first download starts.
    extras = [matching_files(listing.files, extra, origin) for extra in request.additional_files]
    parts = parts_of(gguf_file) if gguf_file else []
    if missing := [name for name in parts if name not in listing.files]:
        raise _MissingPartError(missing[0], origin)
    paths = [path_of(name) for name in parts] or [_convert(request, listing, path_of)]
    for names in extras:
        for name in names:
            path_of(name)
    return paths[0]


def _choose(request: Request, listing: Listing) -> str | None:
    """Return the GGUF file to use, or None to convert the safetensors."""
    files, origin = listing.files, request.repository.repo_id
    convertible = holds_checkpoint(files)
    if request.must_convert:
        if not convertible:
            raise no_model_error(files, origin, converting=True)
        return None
    if request.pattern is not None:
        if convertible and is_safetensors(request.pattern):
            return None
        return choose_gguf(files, origin, request.pattern)
    if convertible and request.tag is None and request.weight_format != DEFAULT_FORMAT:
        return None
    try:
        return choose_gguf(files, origin, tag=request.tag)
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
    return (request.tag or request.weight_format).lower()


def _convert(request: Request, listing: Listing, path_of: PathOf) -> Path:
    repo_id, weight_format = request.repository.repo_id, _conversion_format(request)
    cached = converted_path(repo_id, listing.commit[:12], weight_format)
    destination = request.output or cached
    if not os.path.isfile(cached):
        from surefoot.store.conversion import convert_checkpoint

        checkpoint = Checkpoint(repo_id, repo_id.rpartition("/")[2], listing.files, path_of)
        convert_checkpoint(checkpoint, destination, weight_format, request.progress)
    elif destination != cached:
        with atomic_write(destination) as draft:
            shutil.copyfile(cached, draft)
    return destination
