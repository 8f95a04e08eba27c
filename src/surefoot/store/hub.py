"""A repository on the Hugging Face hub: its files, and those of them that are on this disk."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from huggingface_hub import constants, get_session, hf_hub_url
from huggingface_hub.hf_api import HfApi
from huggingface_hub.utils import WeakFileLock, validate_repo_id  # type: ignore[attr-defined]

from surefoot.convert.checkpoint import is_safetensors
from surefoot.errors import DownloadError, ModelNotFoundError, StorageError, SurefootError
from surefoot.store import transfer
from surefoot.store.file_kinds import LARGEST_HEADER, Kind, kind_of_file, kind_of_stream
from surefoot.store.hub_cache import CacheFolder, LocalFolder
from surefoot.store.hub_errors import NotTheHubError, Retries
from surefoot.store.listings import Listing
from surefoot.store.receipts import write_receipt
from surefoot.store.transfer import RemoteFile
from surefoot.util.interrupts import reraise_interrupt

_LISTING_TIMEOUT_SECONDS = 10

# Is told a file's name, how many of its bytes have come, and its size. Raising ends the download.
Watcher = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Repository:
    repo_id: str
    local_dir: Path | None = None
    cache_dir: Path | None = None
    on_download: Watcher | None = None
    pause: Callable[[float], None] | None = None  # Waits before a retry. Raising ends that.
    offline: bool = False  # Only what has been downloaded is found.
    on_start: Callable[[Path], None] | None = None  # Is told each partial file.

    def __post_init__(self) -> None:
        self._retries().run(lambda: validate_repo_id(self.repo_id))

    def list_files(self, revision: str) -> Listing:
        if self.offline:
            raise DownloadError(f"{self.repo_id} has not been downloaded")
        start_client()
        return self._retries(connected=False).run(lambda: self._listing(revision))

    def download(self, commit: str, name: str, progress: bool) -> Path:
        if found := self.find_downloaded(commit, name):
            return found
        if not _stays_inside(name):
            raise DownloadError(f"{self.repo_id} has the unsafe file name {name!r}; choose another")
        url = hf_hub_url(self.repo_id, name, revision=commit)
        remote = self._retries().run(lambda: RemoteFile.at(name, url))
        place, lock = self._place, self._place.lock_path(name, remote.etag)
        with self._disk_errors():
            place.prepare()
            lock.parent.mkdir(parents=True, exist_ok=True)
            with WeakFileLock(lock):
                found = place.find(commit, name) or place.reuse(commit, name, remote.etag)
                return found or self._bring(commit, remote, progress)

    def find_downloaded(self, commit: str, name: str) -> Path | None:
        """Look on this disk only."""
        return self._place.find(commit, name) if _stays_inside(name) else None

    def read_kind(self, commit: str, name: str) -> Kind | None:
        """Downloads only as much of a GGUF file's header as that takes."""
        if found := self.find_downloaded(commit, name):
            return kind_of_file(found)

        def read() -> Kind | None:
            url = hf_hub_url(self.repo_id, name, revision=commit)
            with transfer.streamed(url, range(LARGEST_HEADER)) as response:
                return kind_of_stream(response.iter_bytes(), name)

        return self._retries().run(read)

    def list_downloaded(self, revision: str) -> Listing | None:
        """Return what other programs have left in the hub's cache.

        Safetensors are left out: nothing tells whether all the files that go with them are there.
        """
        commit = self._cache.commit_of(revision) or revision
        snapshot = self._cache.snapshot(commit)
        paths = [path for path in snapshot.rglob("*") if os.path.isfile(path)]
        paths = [path for path in paths if not is_safetensors(path.name)]
        sizes = {path.relative_to(snapshot).as_posix(): path.stat().st_size for path in paths}
        return Listing(commit, tuple(sizes), sizes) if sizes else None

    def set_branch(self, revision: str, commit: str, *, is_current: bool) -> None:
        """As huggingface_hub would. What may be old news does not overrule another program's."""
        is_name = not is_commit(revision) and _stays_inside(revision)
        if (
            is_name
            and self.local_dir is None
            and (is_current or not self._cache.commit_of(revision))
        ):
            self._cache.set_ref(revision, commit)

    def keep(self, commit: str, purpose: str) -> None:
        if self.local_dir is None:
            self._cache.keep(commit, purpose)

    @property
    def _cache(self) -> CacheFolder:
        # Not all versions have this setting.
        uses_links = not getattr(constants, "HF_HUB_DISABLE_SYMLINKS", False)
        return CacheFolder.of(self.cache_dir or default_cache(), self.repo_id, uses_links)

    @property
    def _place(self) -> CacheFolder | LocalFolder:
        return self._cache if self.local_dir is None else LocalFolder(self.local_dir)

    def _retries(self, *, connected: bool = True) -> Retries:
        return Retries(self.repo_id, self.pause, connected=connected)

    def _listing(self, revision: str) -> Listing:
        try:
            info = HfApi().model_info(
                self.repo_id,
                revision=revision,
                timeout=_LISTING_TIMEOUT_SECONDS,
                files_metadata=True,
            )
        except UnicodeEncodeError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            reraise_interrupt()
            raise NotTheHubError("its list of files cannot be read") from error
        if not info.sha:
            raise ModelNotFoundError(f"The hub repository {self.repo_id} is empty")
        if not _stays_inside(info.sha):
            raise NotTheHubError("its commit is no hash")
        files = info.siblings or ()
        sizes = {file.rfilename: file.size for file in files if file.size is not None}
        return Listing(info.sha, tuple(file.rfilename for file in files), sizes)

    def _bring(self, commit: str, remote: RemoteFile, progress: bool) -> Path:
        place, name = self._place, remote.name
        partial = place.partial_path(name, remote.etag)
        if isinstance(place, LocalFolder):
            if remote.equals(place.path / name):
                return place.record(commit, name, remote.etag)
            if cached := self._cache.find(commit, name):
                shutil.copyfile(cached, partial)  # It is checked as a download would be.
        if self.on_start:
            self.on_start(partial)
        with transfer.bar(name, remote.size, partial, progress) as draw:

            def report(size: int) -> None:
                draw(size)
                if self.on_download:
                    self.on_download(name, size, remote.size or size)

            transfer.download(remote, partial, self._retries(), report)
        path = place.add(commit, name, remote.etag, partial)
        if isinstance(place, CacheFolder):
            write_receipt(path)
        return path

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reraise_interrupt()
            if error.errno is None or isinstance(error, SurefootError):
                raise
            folder = self.local_dir or self._cache.path.parent
            raise StorageError(
                f"Cannot save {self.repo_id} in {folder}: {error.strerror}; free some space or "
                "choose a writable folder (HF_HUB_CACHE moves the downloads)"
            ) from error


def default_cache() -> Path:
    return Path(os.path.expanduser(constants.HF_HUB_CACHE)).resolve()


def is_commit(revision: str) -> bool:
    return transfer.HASH.fullmatch(revision) is not None


def _stays_inside(name: str) -> bool:
    """Of the folder that it is joined to, on any system."""
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts and "\0" not in name


def start_client() -> None:
    """It reads the environment when it is made. Its errors would show a proxy's password."""
    try:
        get_session()
    except OSError as error:
        reraise_interrupt()
        raise DownloadError(
            f"Cannot read the TLS certificates ({error.strerror}); correct SSL_CERT_FILE"
        ) from None
    except ImportError:
        raise DownloadError("A SOCKS proxy is set, which needs `pip install socksio`") from None
    except Exception:
        reraise_interrupt()
        raise DownloadError(
            "The proxy's address is not valid; correct HTTPS_PROXY, ALL_PROXY or NO_PROXY"
        ) from None
