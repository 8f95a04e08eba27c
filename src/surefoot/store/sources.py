"""Models that are named by where they are: a path, or a repository on the hub."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from surefoot.convert.checkpoint import is_safetensors
from surefoot.convert.formats import DEFAULT_FORMAT, checked_format
from surefoot.errors import InvalidArgumentError, ModelNotFoundError
from surefoot.store.entry import Entry
from surefoot.store.folder import check_named_weights, resolve_folder
from surefoot.store.names import HubName, hub_name
from surefoot.store.parts import is_part
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.text_files import StrPath


def local_model(
    name: StrPath, filename: str | None, weight_format: str, progress: bool
) -> Path | None:
    """The GGUF file for a file or a folder, or None if there is no such path."""
    if (path := local_path(name)) is None:
        return None
    if path.is_dir():
        path = resolve_folder(path, filename, weight_format, progress)
    return _linked_part(path) or path


def fetch_model(repo_id: str, filename: str | None = None, **options: Any) -> Path:
    """The GGUF file of what `fetch_entry` finds."""
    return fetch_entry(repo_id, filename, **options).path


def fetch_entry(
    repo_id: str,
    filename: str | None = None,
    *,
    additional_files: Sequence[str] | None = None,
    local_dir: StrPath | None = None,
    cache_dir: StrPath | None = None,
    weight_format: str = DEFAULT_FORMAT,
    revision: str | None = None,
    progress: bool = True,
    offline: bool = False,
    on_download: Callable[[str, int, int], None] | None = None,
    pause: Callable[[float], None] | None = None,
) -> Entry:
    """Return the model of a hub repository, downloading and converting what is missing.

    A model that is already here needs no request, unless `revision` names a branch or a tag.
    `local_dir` and `cache_dir` say where downloads go, as in huggingface_hub. `pause` takes the
    place of `time.sleep` before a retry.
    """
    from surefoot.store.fetch import Request, fetch
    from surefoot.store.hub import Repository

    if (parsed := hub_name(repo_id)) and parsed.has_host:
        repo_id, filename, revision = _address(parsed, filename, revision)
    repo_id, _, tag = repo_id.partition(":")
    if tag and filename is not None:
        raise InvalidArgumentError(f"Give either the tag {tag} or the file name {filename}")
    repository = Repository(
        repo_id,
        local_dir=None if local_dir is None else expanded(local_dir).resolve(),
        cache_dir=None if cache_dir is None else expanded(cache_dir).resolve(),
        on_download=on_download,
        pause=pause,
        offline=offline,
    )
    return fetch(
        Request(
            repository,
            revision,
            checked_format(weight_format),
            progress,
            pattern=filename,
            tag=tag or None,
            additional_files=additional_files or (),
        )
    )


def expanded(path: StrPath) -> Path:
    return Path(os.path.expanduser(path))  # Unlike pathlib's, it lets an unknown `~user` pass.


def local_path(name: StrPath) -> Path | None:
    if not os.path.exists(os.path.expanduser(name)):
        return None
    path = expanded(name)
    if path.is_dir() or not is_safetensors(path.name):
        return path
    check_named_weights(path)
    return path.parent


def _linked_part(path: Path) -> Path | None:
    """The part that a link of another name leads to, since the other parts are beside that."""
    while not is_part(path.name) and path.is_symlink():
        path = path.parent / path.readlink()
    return path if is_part(path.name) else None


def _why_missing(name: StrPath) -> str:
    """Where a listing of the folder would suggest otherwise."""
    path = expanded(name)
    try:
        path.stat()
    except PermissionError:
        reraise_interrupt()
        return ". A folder above it is closed to this user: get permission, or move the model"
    except (OSError, ValueError) as error:
        reraise_interrupt()
        if isinstance(error, OSError) and error.errno == errno.ELOOP:
            return ". It leads through links that form a loop: link it again"
        if os.path.islink(path):
            return f". It is a link to {os.readlink(path)}, which is gone: link it again"
    return ""


def missing_path(name: StrPath) -> str:
    """As llama-cpp-python reports it."""
    return f"Model path does not exist: {os.fspath(name)}{_why_missing(name)}"


@contextmanager
def as_hub_name(
    name: StrPath, filename: str | None, revision: str | None
) -> Iterator[tuple[str, str | None, str | None]]:
    """Gives `owner/name[:tag]`, the file and the revision. What is no repository is a bad path."""
    parsed = hub_name(os.fspath(name))
    if not parsed or (not parsed.has_host and os.path.isdir(parsed.repo_id.partition("/")[0])):
        raise ModelNotFoundError(missing_path(name))
    from surefoot.store.hub_errors import RepositoryNotFoundError

    try:
        yield _address(parsed, filename, revision)
    except RepositoryNotFoundError as error:
        other = f". If it is one of Ollama's, name it ollama.com/{os.fspath(name)}"
        hint = "" if parsed.has_host or not parsed.repo_id.islower() else other
        raise ModelNotFoundError(f"{missing_path(name)}. {error}{hint}") from error


def _address(
    parsed: HubName, filename: str | None, revision: str | None
) -> tuple[str, str | None, str | None]:
    tagged = parsed.repo_id + (f":{parsed.tag}" if parsed.tag else "")
    return tagged, parsed.pattern if filename is None else filename, revision or parsed.revision
