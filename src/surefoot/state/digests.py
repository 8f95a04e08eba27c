"""Digests of files' contents, computed once and remembered between processes."""

import hashlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from surefoot.native.open_files import change_time, open_shared, read_at
from surefoot.store.cache import cache_root
from surefoot.util.atomic import atomic_write
from surefoot.util.interrupts import suppress

# Up to this size, hashing takes a few milliseconds, and is not worth remembering or putting off.
SMALL_FILE_BYTES = 16 * 2**20

_CHUNK_BYTES = 4 * 2**20
_SAMPLE_BYTES = 4096
_SAMPLE_COUNT = 32
_DIGEST_BYTES = 32
_WHOLE = b"sha256"
# The longest tick of a file system's clock, if it counts fractions of a second and if not.
_FINE_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.05, 2.0

_remembered: dict[str, bytes] = {}


def file_digest(path: Path) -> bytes:
    """The SHA-256 of a file."""
    if (digest := HeldFile(path).sha256()) is None:
        raise OSError(f"{path} changed, or could not be read, while it was being hashed")
    return digest


class _Stamp(NamedTuple):
    """No two contents have the same."""

    size: int
    modified: int
    inode: int
    sample: bytes  # Read-only images give all their files the same times.
    changed: int

    def record_name(self, kind: bytes) -> str:
        return hashlib.sha256(repr((kind, *self)).encode()).hexdigest()


class HeldFile:
    """A file as it was when it was opened, whatever then becomes of its name. Its digests are None
    once those contents cannot be had."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._descriptor = open_shared(self._path)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._status = os.fstat(self._descriptor)
        self._stamp = self._stamp_now()
        self.size = self._stamp.size
        self.mark = os.urandom(16)  # No other has it, even for the same file.
        self._digests: dict[bytes, bytes] = {}
        # By process, since a fork can strand one, and by kind.
        self._locks: dict[tuple[int, bytes], threading.RLock] = {}
        self._folders = {cache_root() / "digests"}

    def remember_in(self, folder: Path) -> None:
        """As well, since the usual folder may be read-only, or not outlast a container."""
        if folder not in self._folders:
            self._folders = self._folders | {folder}
            if self.size > SMALL_FILE_BYTES:
                _recall(self._stamp.record_name(_WHOLE), [*self._folders])

    def sha256(self) -> bytes | None:
        return self.digest(_WHOLE, lambda: self.read(0, self.size))

    def sha256_at_hand(self) -> bytes | None:
        """Only if that takes no time to speak of."""
        if self.size <= SMALL_FILE_BYTES:
            return self.sha256()
        return self._known(_WHOLE)

    def sketch(self) -> bytes:
        """Quick. Other contents give another, but so may a large file that was only touched."""
        is_small = self.size <= SMALL_FILE_BYTES
        return (is_small and self.sha256()) or self._stamp.record_name(_WHOLE).encode()

    def digest(self, kind: bytes, pieces: Callable[[], Iterator[bytes]]) -> bytes | None:
        """The SHA-256 of what `pieces` reads from the file, for which `kind` is a name."""
        with self._locks.setdefault((os.getpid(), kind), threading.RLock()), suppress(OSError):
            if digest := self._known(kind) or self._compute(kind, pieces):
                self._digests[kind] = digest
        return self._digests.get(kind)

    def read(self, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            if not (chunk := read_at(self._descriptor, min(end - start, _CHUNK_BYTES), start)):
                return
            start += len(chunk)
            yield chunk

    def _known(self, kind: bytes) -> bytes | None:
        digest = self._digests.get(kind)
        if digest is None and self.size > SMALL_FILE_BYTES:
            digest = _recall(self._stamp.record_name(kind), [*self._folders])
        if digest:
            self._digests[kind] = digest
        return digest

    def _compute(self, kind: bytes, pieces: Callable[[], Iterator[bytes]]) -> bytes | None:
        if not self._is_intact(before := self._stamp_now()):
            return None
        is_large = self.size > SMALL_FILE_BYTES
        if is_large:
            if digest := _recall(before.record_name(kind), [*self._folders]):
                return digest
            _let_clock_pass(before.changed)
        hasher = hashlib.sha256()
        for piece in pieces():
            hasher.update(piece)
        if not self._is_intact(after := self._stamp_now()):
            return None
        if is_large and after == before:
            _remember(after.record_name(kind), hasher.digest(), [*self._folders])
        return hasher.digest()

    def _is_intact(self, now: _Stamp) -> bool:
        """A new time of change alone is an edit, unless something else accounts for it."""
        if now._replace(changed=self._stamp.changed) != self._stamp:
            return False
        old, new = self._status, os.fstat(self._descriptor)
        if now == self._stamp or _attributes(old) != _attributes(new):
            return True
        with suppress(OSError):
            return not os.path.samestat(self._path.stat(), new)
        return True

    def _stamp_now(self) -> _Stamp:
        status, sample = os.fstat(self._descriptor), hashlib.sha256()
        if status.st_size > SMALL_FILE_BYTES:
            for index in range(_SAMPLE_COUNT):
                offset = status.st_size * index // _SAMPLE_COUNT
                sample.update(read_at(self._descriptor, _SAMPLE_BYTES, offset))
        changed = change_time(self._descriptor)
        return _Stamp(status.st_size, status.st_mtime_ns, status.st_ino, sample.digest(), changed)


def _attributes(status: os.stat_result) -> tuple[int, ...]:
    return status.st_nlink, status.st_mode, status.st_uid, status.st_gid


def _let_clock_pass(changed: int) -> None:
    """An edit within the same tick as the last one would leave the stamp as it is."""
    tick = _FINE_TICK_SECONDS if changed % 10**9 else _COARSE_TICK_SECONDS
    time.sleep(min(max(changed / 1e9 + tick - time.time(), 0), tick))


def _recall(name: str, folders: Sequence[Path]) -> bytes | None:
    """Also copies it to the folders that lack it."""
    records = {folder: _read_record(folder / name) for folder in folders}
    if digest := _remembered.get(name) or next(filter(None, records.values()), None):
        _remember(name, digest, [folder for folder in folders if records[folder] != digest])
    return digest


def _read_record(path: Path) -> bytes | None:
    with suppress(OSError):
        record = path.read_bytes()
        if record == _record(path.name, digest := record[:_DIGEST_BYTES]):
            return digest
    return None


def _remember(name: str, digest: bytes, folders: Sequence[Path]) -> None:
    _remembered[name] = digest
    for folder in folders:
        with suppress(OSError), atomic_write(folder / name) as draft:
            draft.write_bytes(_record(name, digest))


def _record(name: str, digest: bytes) -> bytes:
    """With a check, so that a damaged one is only computed again."""
    return digest + hashlib.sha256(name.encode() + digest).digest()
