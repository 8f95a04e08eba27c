"""Where downloads lie: in huggingface_hub's cache or in a `local_dir`, laid out as it does.

This module does not import that package, which is slow to load.
"""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from surefoot.errors import StorageError
from surefoot.util.atomic import atomic_write
from surefoot.util.interrupts import suppress

_REPOSITORY_PREFIX = "models--"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheFolder:
    """A repository's part of the cache: `blobs/ETAG`, `snapshots/COMMIT/NAME` and `refs/BRANCH`."""

    path: Path
    uses_links: bool = True

    @classmethod
    def of(cls, cache: Path, repo_id: str, uses_links: bool) -> "CacheFolder":
        return cls(cache / f"{_REPOSITORY_PREFIX}{repo_id.replace('/', '--')}", uses_links)

    @classmethod
    def around(cls, path: Path) -> "CacheFolder | None":
        for folder in path.parents:
            if folder.name.startswith(_REPOSITORY_PREFIX) and os.path.isdir(folder / "snapshots"):
                return cls(folder)
        return None

    @property
    def repo_id(self) -> str:
        return self.path.name.removeprefix(_REPOSITORY_PREFIX).replace("--", "/")

    def snapshot(self, commit: str) -> Path:
        return self.path / "snapshots" / commit

    def find(self, commit: str, name: str) -> Path | None:
        path = self.snapshot(commit) / name
        return path if os.path.isfile(path) else None

    def lock_path(self, name: str, etag: str) -> Path:
        return self.path.parent / ".locks" / self.path.name / f"{etag}.lock"

    def partial_path(self, name: str, etag: str) -> Path:
        return self.path / "blobs" / f"{etag}.incomplete"

    def prepare(self) -> None:
        """Without `snapshots`, `hf cache` takes the folder for a damaged one."""
        (self.path / "snapshots").mkdir(parents=True, exist_ok=True)

    def reuse(self, commit: str, name: str, etag: str) -> Path | None:
        """The file, if another commit or name has brought the same content."""
        blob = self.path / "blobs" / etag
        if not os.path.isfile(blob):
            return None
        pointer = self.snapshot(commit) / name
        if not self._link(pointer, blob):
            with atomic_write(pointer) as draft:
                shutil.copyfile(blob, draft)
        return pointer

    def add(self, commit: str, name: str, etag: str, whole: Path) -> Path:
        blob, pointer = self.path / "blobs" / etag, self.snapshot(commit) / name
        os.replace(whole, blob)
        if not self._link(pointer, blob):
            os.replace(blob, pointer)
        return pointer

    def commit_of(self, ref: str) -> str | None:
        return next(iter(_lines(self.path / "refs" / ref)), None)

    def set_ref(self, ref: str, commit: str) -> None:
        """`hf cache prune` deletes a snapshot that has no ref, and reports a ref without one."""
        if self.commit_of(ref) == commit or not os.path.isdir(self.snapshot(commit)):
            return
        try:
            with atomic_write(self.path / "refs" / ref) as draft:
                draft.write_text(commit, encoding="ascii")
        except StorageError as error:  # Whoever cannot write here cannot prune here either.
            _log.info("A download has no ref: %s", error)

    def keep(self, commit: str, purpose: str) -> None:
        """A branch's ref is not enough: other programs move it, and a commit has none.

        Each purpose has one ref, so what an update replaces can be pruned.
        """
        self.set_ref(_own_ref(purpose), commit)

    def release(self, purpose: str) -> None:
        with suppress(OSError):
            (self.path / "refs" / _own_ref(purpose)).unlink()

    def delete(self, pointer: Path, before: Callable[[Path], None]) -> int:
        """Gives the bytes freed. The content stays while another snapshot links to it."""
        content = Path(os.path.realpath(pointer))
        if pointer.is_symlink():
            pointer.unlink()
            links = (self.path / "snapshots").rglob("*")
            is_shared = any(os.path.realpath(link) == str(content) for link in links)
            if is_shared or not content.is_relative_to(os.path.realpath(self.path)):
                return 0
        before(content)
        size = content.stat().st_size
        content.unlink()
        return size

    def tidy(self) -> bool:
        """Removes empty snapshots, and refs to them. Gives whether nothing else was left."""
        for folder in sorted((self.path / "snapshots").rglob("*"), reverse=True):
            with suppress(OSError):
                folder.rmdir()
        for ref in list((self.path / "refs").rglob("*")):
            if (commit := _lines(ref)) and not os.path.isdir(self.snapshot(commit[0])):
                ref.unlink()
        if any((self.path / "snapshots").glob("*")) or any((self.path / "blobs").glob("*")):
            return False
        with suppress(OSError):  # A download may just have begun.
            (self.path / "blobs").rmdir()
        if not (self.path / "blobs").exists():
            shutil.rmtree(self.path, ignore_errors=True)
        return True

    def _link(self, pointer: Path, blob: Path) -> bool:
        pointer.parent.mkdir(parents=True, exist_ok=True)
        if self.uses_links and not os.path.isfile(pointer):
            with suppress(OSError):  # Windows lets few users make links.
                pointer.unlink(missing_ok=True)
                pointer.symlink_to(os.path.relpath(blob, pointer.parent))
        return os.path.isfile(pointer)


@dataclass(frozen=True)
class LocalFolder:
    """Plain files, each with a hidden receipt of its commit, its ETag and its time."""

    path: Path

    def find(self, commit: str, name: str) -> Path | None:
        # A name alone proves nothing here: the file may be another repository's.
        path = self.path / name
        is_it = os.path.isfile(path) and _lines(self._beside(name, "metadata"))[:1] == [commit]
        return path if is_it else None

    def lock_path(self, name: str, etag: str) -> Path:
        return self._beside(name, "lock")

    def partial_path(self, name: str, etag: str) -> Path:
        return self._beside(name, f"{etag[:16]}.incomplete")

    def prepare(self) -> None:
        self._hidden.mkdir(parents=True, exist_ok=True)
        if not (self._hidden / ".gitignore").exists():
            (self._hidden / ".gitignore").write_text("*", encoding="ascii")

    def reuse(self, commit: str, name: str, etag: str) -> Path | None:
        with suppress(OSError, ValueError):
            _, known, written = _lines(self._beside(name, "metadata"))
            if known == etag and (self.path / name).stat().st_mtime <= float(written) + 1:
                return self.record(commit, name, etag)
        return None

    def add(self, commit: str, name: str, etag: str, whole: Path) -> Path:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        # A crash between these steps must not leave the old receipt with the new file.
        self._beside(name, "metadata").unlink(missing_ok=True)
        shutil.move(whole, self.path / name)
        return self.record(commit, name, etag)

    def record(self, commit: str, name: str, etag: str) -> Path:
        with atomic_write(self._beside(name, "metadata")) as draft:
            draft.write_text(f"{commit}\n{etag}\n{time.time()}\n", encoding="ascii")
        return self.path / name

    @property
    def _hidden(self) -> Path:
        return self.path / ".cache" / "huggingface"

    def _beside(self, name: str, suffix: str) -> Path:
        return self._hidden / "download" / f"{name}.{suffix}"


def keep_download(path: Path, purpose: str) -> None:
    """Shields a file from `hf cache prune`, if it is in the hub's cache."""
    if folder := CacheFolder.around(path):
        folder.keep(path.relative_to(folder.path).parts[1], purpose)


def _own_ref(purpose: str) -> str:
    return f"surefoot-{hashlib.sha256(purpose.encode(errors='replace')).hexdigest()[:12]}"


def _lines(path: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return path.read_text(encoding="utf-8").split()
    return []
