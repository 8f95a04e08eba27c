"""The Hugging Face hub and its download cache. All use of huggingface_hub is here."""

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache
from huggingface_hub.hf_api import HfApi
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)
from tqdm import tqdm

from surefoot.errors import DownloadError, ModelNotFoundError, StorageError, SurefootError
from surefoot.store.checkpoint import is_safetensors
from surefoot.store.listings import Listing

_LISTING_TIMEOUT_SECONDS = 20
# Network failures are OSErrors too, so the disk's are told apart by number.
_DISK_ERRORS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS),
    *(errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST),
}


# Is told a file's name, how many of its bytes have come, and its size. Raising ends the download.
Watcher = Callable[[str, int, int], None]


class RepositoryNotFoundError(ModelNotFoundError):
    """The hub has no such repository, or hides it from this user."""


@dataclass(frozen=True)
class Repository:
    repo_id: str
    local_dir: Path | None = None
    cache_dir: Path | None = None
    on_download: Watcher | None = None

    def list_files(self, revision: str) -> Listing:
        with self._typed_errors():
            info = HfApi().model_info(
                self.repo_id, revision=revision, timeout=_LISTING_TIMEOUT_SECONDS
            )
        if not info.sha:
            raise ModelNotFoundError(f"The hub repository {self.repo_id} is empty")
        return Listing(info.sha, tuple(file.rfilename for file in info.siblings or ()))

    def download(self, commit: str, name: str, progress: bool) -> Path:
        options: dict[str, Any] = {}
        if self.on_download:
            options["tqdm_class"] = _bar_that_tells(self.on_download, name)
        with self._typed_errors(), _progress_bars(progress):
            path = hf_hub_download(
                self.repo_id,
                name,
                revision=commit,
                local_dir=self.local_dir,
                cache_dir=self.cache_dir,
                **options,
            )
        return Path(path)

    def find_downloaded(self, commit: str, name: str) -> Path | None:
        """Look on this disk only."""
        if self.local_dir is None:
            with self._typed_errors():
                found = try_to_load_from_cache(self.repo_id, name, self.cache_dir, commit)
            return Path(found) if isinstance(found, str) else None
        # A name alone proves nothing here: the file may be another repository's.
        receipt = self.local_dir / ".cache" / "huggingface" / "download" / f"{name}.metadata"
        path = self.local_dir / name
        return path if os.path.isfile(path) and _first_line(receipt) == commit else None

    def list_downloaded(self, revision: str) -> Listing | None:
        """Return what other programs have left in the hub's cache.

        Safetensors are left out: nothing tells whether all the files that go with them are there.
        """
        cache = self.cache_dir or Path(constants.HF_HUB_CACHE)
        folder = cache / f"models--{self.repo_id.replace('/', '--')}"
        commit = _first_line(folder / "refs" / revision) or revision
        snapshot = folder / "snapshots" / commit
        paths = [path for path in snapshot.rglob("*") if os.path.isfile(path)]
        paths = [path for path in paths if not is_safetensors(path.name)]
        files = tuple(path.relative_to(snapshot).as_posix() for path in paths)
        return Listing(commit, files) if files else None

    @contextmanager
    def _typed_errors(self) -> Iterator[None]:
        try:
            yield
        # Which exceptions the client lets through depends on its version's HTTP library.
        except Exception as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> SurefootError:
        if isinstance(error, errors.GatedRepoError):
            return DownloadError(
                f"{self.repo_id} is gated; accept its terms on its hub page, then log in with "
                "`hf auth login` or set HF_TOKEN"
            )
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            return RepositoryNotFoundError(
                f"The hub has no repository {self.repo_id}; check the name, or log in with "
                "`hf auth login` if it is private"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return ModelNotFoundError(
                f"{self.repo_id} has no such revision; name one of its branches, tags or commits"
            )
        if isinstance(error, errors.OfflineModeIsEnabled):
            return DownloadError(
                f"{self.repo_id} is not cached and HF_HUB_OFFLINE is set; unset it to download"
            )
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            folder = self.local_dir or self.cache_dir or constants.HF_HUB_CACHE
            return StorageError(
                f"Cannot save {self.repo_id} in {folder}: {error.strerror}; free some space or "
                "choose a writable folder (HF_HUB_CACHE moves the downloads)"
            )
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        return DownloadError(
            f"{self.repo_id} is not cached and cannot be downloaded ({cause}); "
            "check the connection and try again"
        )


def _bar_that_tells(watcher: Watcher, name: str) -> type:
    furthest = 0  # One file may have a bar for the network and another for the disk.

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, **options: Any) -> None:
            options.pop("name", None)
            options.update(file=io.StringIO(), disable=False, delay=1e9)  # It draws nothing.
            super().__init__(**options)

        def update(self, n: float = 1) -> None:
            nonlocal furthest
            super().update(n)
            furthest = max(furthest, int(self.n))
            watcher(name, furthest, max(int(self.total or 0), furthest))

    return Bar


def _first_line(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8").partition("\n")[0].strip()
    except (OSError, ValueError):
        return None


@contextmanager
def _progress_bars(shown: bool) -> Iterator[None]:
    """The client's switch is global, so it is put back as it was found."""
    if shown or are_progress_bars_disabled() or constants.HF_HUB_DISABLE_PROGRESS_BARS is not None:
        yield
        return
    disable_progress_bars()
    try:
        yield
    finally:
        enable_progress_bars()
