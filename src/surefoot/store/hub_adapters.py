"""Getting a PEFT adapter from a hub repository: from this disk if possible, else by download."""

from pathlib import Path

from surefoot.convert.adapter_file import read_lora
from surefoot.convert.checkpoint import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Checkpoint, holds_adapter
from surefoot.errors import DownloadError, InvalidArgumentError, ModelNotFoundError
from surefoot.store import downloads
from surefoot.store.hub import Repository, is_commit
from surefoot.store.hub_errors import RepositoryNotFoundError
from surefoot.store.listings import Listing, remember, remembered
from surefoot.store.names import hub_name
from surefoot.store.selection import listed


def fetch_adapter(given: str) -> Path:
    """Gives its folder in the hub's cache. An address may name a revision and a folder."""
    name = hub_name(given)
    assert name
    if name.tag:
        raise InvalidArgumentError(f"An adapter has no formats to pick from: leave out :{name.tag}")
    repository, revision = Repository(name.repo_id), name.revision or "main"
    folder = (name.pattern or "").rpartition("/")[0]
    places = {file: f"{folder}/{file}".lstrip("/") for file in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)}

    def downloaded(listing: Listing) -> Path | None:
        config, weights = (repository.find_downloaded(listing.commit, at) for at in places.values())
        return weights.parent if config and weights else None

    known = next(filter(None, map(downloaded, remembered(name.repo_id, revision))), None)
    # Naming a branch or tag is how a user asks what it holds now.
    if known and (not name.revision or is_commit(revision)):
        return known
    try:
        listing = repository.list_files(revision)
    except RepositoryNotFoundError as error:
        raise ModelNotFoundError(
            f"The adapter does not exist: lora_path is {given}. {error}"
        ) from error
    except DownloadError:
        if known:
            return known
        raise
    files = [file.rpartition("/")[2] for file in listing.files if file.rpartition("/")[0] == folder]
    if not holds_adapter(files):
        raise ModelNotFoundError(f"{given} holds no PEFT adapter; it has: {listed(listing.files)}")

    def download(file: str) -> Path:
        return repository.download(listing.commit, places[file], False)

    read_lora(Checkpoint(given, given, files, download))  # Before its weights are downloaded.
    paths = list(map(download, places))
    repository.set_branch(revision, listing.commit, is_current=True)
    repository.keep(listing.commit, f"{revision}:{places[ADAPTER_WEIGHTS]}")
    remember(name.repo_id, revision, listing)
    note_files(given, paths)
    return paths[0].parent


def note_files(given: str, paths: list[Path]) -> None:
    """So that `rm` finds them, although the name is no model's."""
    if name := hub_name(given):
        downloads.note_unfinished(downloads.name_of(name.repo_id, None, name.revision), paths)
