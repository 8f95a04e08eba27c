"""Writing a file so that readers see all of it or none of it."""

import os
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from surefoot.errors import StorageError, SurefootError
from surefoot.util.interrupts import reraise_interrupt, suppress

_DRAFT_SUFFIX, _SCRATCH_SUFFIX = ".surefoot-draft", ".surefoot-scratch"

if sys.platform == "win32":
    import filecmp
    import time

    # A virus scanner or an indexer opens each new file for a moment, which stops its renaming.
    _RETRY_SECONDS = (0.05, 0.2, 0.5, 1.0, 2.0)
    _IDLE_SECONDS = 60

    def _try_lock(file: BinaryIO) -> bool:
        """Windows itself refuses to delete a draft that its writer holds open. One that has just
        been closed is about to be renamed."""
        return time.time() - os.fstat(file.fileno()).st_mtime > _IDLE_SECONDS

    def _publish(file: BinaryIO, destination: Path) -> None:
        file.close()
        for pause in (*_RETRY_SECONDS, 0):
            with suppress(PermissionError):
                os.replace(file.name, destination)
                return
            # Another process made the same file first, and has loaded it.
            with suppress(OSError):
                if filecmp.cmp(file.name, destination, shallow=False):
                    return
            time.sleep(pause)
        raise StorageError(
            f"Cannot replace {destination}: it is read-only, or a program has it open; close "
            "that, or choose another name"
        )

else:
    import fcntl

    def _try_lock(file: BinaryIO) -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            reraise_interrupt()
            return False
        return True

    def _publish(file: BinaryIO, destination: Path) -> None:
        with suppress(FileNotFoundError):
            _take_access(file.fileno(), destination.stat())
        os.replace(file.name, destination)

    def _take_access(descriptor: int, old: os.stat_result) -> None:
        mode = stat.S_IMODE(old.st_mode) & 0o777
        with suppress(OSError):  # Only root may give a file away.
            os.fchown(descriptor, old.st_uid, -1)
        with suppress(OSError):
            os.fchown(descriptor, -1, old.st_gid)
        if os.fstat(descriptor).st_gid != old.st_gid:  # Its rights were not meant for this group.
            mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with suppress(OSError):  # Some file systems have no modes.
            os.fchmod(descriptor, mode)


@contextmanager
def atomic_write(destination: Path) -> Iterator[Path]:
    """Yield a draft to fill. It becomes `destination` if the block succeeds, or is removed.

    A file that is replaced hands on its permissions, and until then the draft is private.
    """
    with _draft_for(destination) as file:
        yield Path(file.name)
        os.fsync(file.fileno())
        _publish(file, destination)


@contextmanager
def scratch_beside(destination: Path) -> Iterator[Path]:
    """Yield the name for a temporary file. If the process is killed, it goes as a draft does."""
    with _draft_for(destination) as file:
        os.write(file.fileno(), b"\n")
        scratch = Path(file.name).with_suffix(_SCRATCH_SUFFIX)
        try:
            yield scratch
        finally:
            with suppress(OSError):
                scratch.unlink()


@contextmanager
def _draft_for(destination: Path) -> Iterator[BinaryIO]:
    mode = 0o600 if os.path.exists(destination) else 0o666
    draft = destination.parent / f".{uuid.uuid4().hex}{_DRAFT_SUFFIX}"
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(destination.parent)
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            _try_lock(file)
            yield file
    except SurefootError:
        raise
    except OSError as error:
        reraise_interrupt()
        raise StorageError(
            f"Cannot write {destination}: {error.strerror or error}; free some space or choose "
            "a writable folder (SUREFOOT_CACHE moves the cache)"
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _remove_abandoned_drafts(folder: Path) -> None:
    """A killed process cannot remove its draft, but its lock dies with it."""
    for draft in folder.glob(f".*{_DRAFT_SUFFIX}"):
        with suppress(OSError):
            with draft.open("r+b") as file:
                # An empty draft may be so new that its writer has yet to lock it.
                abandoned = draft.stat().st_size > 0 and _try_lock(file)
            if abandoned:
                draft.unlink()
                draft.with_suffix(_SCRATCH_SUFFIX).unlink()
