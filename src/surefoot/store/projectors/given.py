"""A projector that the user names: a path, a file of the model's repository, or a hub name."""

import os
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from surefoot.convert.checkpoint import holds_checkpoint
from surefoot.convert.formats import DEFAULT_FORMAT
from surefoot.errors import DownloadError, ModelNotFoundError
from surefoot.store.cache import commit_version, converted_path
from surefoot.store.folder import conversion_of
from surefoot.store.listings import remember, remembered
from surefoot.store.names import hub_name
from surefoot.store.origins import HubOrigin, origin_of
from surefoot.store.projectors.beside import files_in
from surefoot.store.projectors.converted import projector_from
from surefoot.store.projectors.pairing import Names, are_one, by_format, is_projector_name
from surefoot.store.projectors.projector import Blind, Projector
from surefoot.store.projectors.published import published
from surefoot.store.selection import gguf_files, listed, tagged
from surefoot.util.text_files import StrPath


def named_projector(given: str, model: Path, offline: bool) -> Projector:
    path = Path(os.path.expanduser(given))
    if os.path.isdir(path):
        return _in_folder(path)
    if os.path.exists(path):
        return Projector.at(path)
    origin = origin_of(model)
    if isinstance(origin, HubOrigin) and _matches(origin.listing.files, given):
        return published(origin, _formats(origin.listing.files, origin.repo_id, given), model)
    if not path.is_absolute() and _matches(files := files_in(model.parent), given):
        return Projector.at(model.parent / _formats(files, str(model.parent), given)[0])
    parsed = hub_name(given)
    if parsed and (parsed.has_host or not os.path.isdir(path.parts[0])):
        origin = _origin(parsed.repo_id, parsed.revision, offline=offline)
        return _in_repository(origin, parsed.pattern, parsed.tag, model)
    files = list(origin.listing.files) if isinstance(origin, HubOrigin) else files_in(model.parent)
    others = list(filter(is_projector_name, files))
    hint = f". With the model came: {listed(others)}" if others else ""
    raise ModelNotFoundError(f"The projector does not exist: mmproj is {given}{hint}")


def fetch_projector(
    repo_id: str,
    filename: str | None = None,
    *,
    local_dir: StrPath | None = None,
    cache_dir: StrPath | None = None,
    revision: str | None = None,
    progress: bool = True,
) -> Path:
    """Downloads a repository's projector now. `filename` is a glob, which may match several of
    its formats. One that is here already needs no request."""
    local, cache = (
        None if each is None else Path(os.path.expanduser(each)).resolve()
        for each in (local_dir, cache_dir)
    )
    origin = _origin(repo_id, revision, local, cache)
    return _in_repository(origin, filename, None, None).path(progress=progress)


def _in_folder(folder: Path) -> Projector:
    if holds_checkpoint(os.listdir(folder)):
        place = folder.resolve()
        return _required(projector_from(place, conversion_of(place, DEFAULT_FORMAT)), str(folder))
    return Projector.at(folder / _formats(files_in(folder), str(folder))[0])


def _in_repository(
    origin: HubOrigin, pattern: str | None, tag: str | None, model: Path | None
) -> Projector:
    files = origin.listing.files
    if pattern or tag or any(map(is_projector_name, files)) or not holds_checkpoint(files):
        return published(origin, _formats(files, origin.repo_id, pattern, tag), model)
    place = converted_path(origin.repo_id, commit_version(origin.commit, False), DEFAULT_FORMAT)
    return _required(projector_from(origin, place), origin.repo_id)


def _origin(
    repo_id: str,
    revision: str | None,
    local_dir: Path | None = None,
    cache_dir: Path | None = None,
    *,
    offline: bool = False,
) -> HubOrigin:
    """As for a model, naming a branch asks what it holds now."""
    from surefoot.store.hub import Repository, is_commit

    repository, asked = Repository(repo_id, None, cache_dir, offline=offline), revision or "main"
    known = [
        HubOrigin(repo_id, each, None, local_dir, cache_dir) for each in remembered(repo_id, asked)
    ]
    known.sort(key=lambda each: not any(map(each.downloaded, _matches(each.listing.files, None))))
    if known and (revision is None or is_commit(revision)):
        return known[0]
    try:
        listing = repository.list_files(asked)
    except DownloadError:
        if known:
            return known[0]
        if not (found := repository.list_downloaded(asked)):
            raise
        listing = found
    else:
        remember(repo_id, asked, listing)
    return HubOrigin(repo_id, listing, None, local_dir, cache_dir)


def _matches(files: Collection[str], pattern: str | None) -> list[str]:
    if pattern is None:
        return list(filter(is_projector_name, files))
    matches = [name for name in gguf_files(files) if name == pattern or fnmatchcase(name, pattern)]
    return list(filter(is_projector_name, matches)) or matches


def _formats(
    files: Collection[str], place: str, pattern: str | None = None, tag: str | None = None
) -> list[str]:
    """Of the one projector that is meant, the best first."""
    matches = _matches(files, pattern)
    matches = tagged(matches, tag) if tag else matches
    if not matches:
        wanted = f" that matches {pattern or tag}" if pattern or tag else ""
        raise ModelNotFoundError(
            f"{place} has no projector{wanted}; it has: {listed(gguf_files(files) or files)}"
        )
    if not are_one([Names.of(name) for name in matches]):
        raise ModelNotFoundError(f"{place} has several projectors; name one of: {listed(matches)}")
    return by_format(matches)


def _required(found: Projector | Blind, place: str) -> Projector:
    if isinstance(found, Blind):
        raise ModelNotFoundError(f"{place} has no vision tower that can be converted")
    return found
