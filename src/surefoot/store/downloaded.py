"""Finding a hub repository's model without the network."""

from pathlib import Path

from surefoot.errors import DownloadError
from surefoot.store.fetch import Request, fetch
from surefoot.store.hub import Repository
from surefoot.store.listings import Listing
from surefoot.store.resolve import as_hub_name


class _CachedRepository(Repository):
    def list_files(self, revision: str) -> Listing:
        raise DownloadError(f"{self.repo_id} has not been downloaded")


def resolve_downloaded(
    name: str, filename: str | None, *, weight_format: str, revision: str | None, progress: bool
) -> Path:
    """As `resolve_model`, for a name that is no path. Cached safetensors are still converted."""
    with as_hub_name(name) as hub_name:
        repo_id, _, tag = hub_name.partition(":")
        repository = _CachedRepository(repo_id)
        return fetch(Request(repository, revision, weight_format, progress, filename, tag or None))
