"""Resolving a model's name without the network."""

from pathlib import Path

from surefoot.errors import DownloadError
from surefoot.store.fetch import Request, fetch
from surefoot.store.hub import Repository
from surefoot.store.listings import Listing
from surefoot.store.resolve import _as_hub_name, _local_model, resolve_model


class NotDownloadedError(DownloadError):
    """The model would have to come from the hub."""


class _CachedRepository(Repository):
    def list_files(self, revision: str) -> Listing:
        raise NotDownloadedError(f"{self.repo_id} has not been downloaded")


def resolve_downloaded(
    name: str, filename: str | None, *, weight_format: str, revision: str | None, progress: bool
) -> Path:
    """As `resolve_model`, from what is on this disk. Safetensors are still converted."""
    if _local_model(name):
        return resolve_model(name, filename, weight_format=weight_format, progress=progress)
    with _as_hub_name(name) as hub_name:
        repo_id, _, tag = hub_name.partition(":")
        repository = _CachedRepository(repo_id)
        return fetch(Request(repository, revision, weight_format, progress, filename, tag or None))
