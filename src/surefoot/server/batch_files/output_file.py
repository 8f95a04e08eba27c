"""A batch's output as a file of lines, which has one writer and survives that writer's death.

It is changed in place and never replaced, so it keeps its owner, permissions and links.
"""

import errno
import io
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from surefoot.errors import InvalidArgumentError
from surefoot.server.log import logger

_STDOUT, _STDERR = 1, 2
_CHUNK_BYTES = 1 << 20
# The last line while lines are being moved: where those before it belong, and their size. It starts
# as a record does and is never closed, so that any part of it is dropped as half a record is.
_MOVE = b'{"id": "batch_req_move", "to": %d, "bytes": %d\n'
_MOVE_AT_END = re.compile(re.escape(_MOVE).replace(b"%d", rb"(\d+)") + rb"\Z")

if sys.platform == "win32":
    import msvcrt

    def _lock(file: io.FileIO, *, hold: bool) -> None:
        file.seek(1 << 42)  # Past any data, since nobody else can read what is locked.
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if hold else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(file: io.FileIO, *, hold: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if hold else fcntl.LOCK_UN)


class Span(NamedTuple):
    """Of a line's text, without its ending."""

    start: int
    end: int


class OutputFile:
    def __init__(self, path: Path, file: io.FileIO) -> None:
        self.path = path
        self._file = file
        status = os.fstat(file.fileno())
        self._is_regular = stat.S_ISREG(status.st_mode)
        self._is_named = self._is_regular and status.st_nlink > 0

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator["OutputFile"]:
        with _open(path) as file:
            output = cls(path, file)
            if not output._is_regular:
                yield output
                return
            with _locked(file, path):
                if file.readable():
                    output._finish_move()
                try:
                    yield output
                finally:
                    if _is_stream(os.fstat(file.fileno()), _STDOUT):
                        os.lseek(_STDOUT, 0, os.SEEK_END)  # For whatever the shell writes next.

    def lines(self) -> Iterator[tuple[int, Span, bytes, bool]]:
        """Of each that is not blank: its number, place and text, and whether it has an ending."""
        if not self._file.readable():
            return
        self._file.seek(start := 0)
        with open(self._file.fileno(), "rb", closefd=False) as reader:
            for number, line in enumerate(reader, 1):
                # An editor may add a mark, and a power cut zeros.
                rest = line.removeprefix(b"\xef\xbb\xbf").lstrip()
                if text := rest.rstrip(b"\0 \t\r\n" if start else None):
                    at = start + len(line) - len(rest)
                    yield number, Span(at, at + len(text)), text, line.endswith(b"\n")
                start += len(line)

    def keep_only(self, spans: Sequence[Span]) -> None:
        """Those that must move are first copied to the end, so that a whole copy always exists."""
        if not self._file.readable():
            return
        with self._explained():
            self._file.truncate(spans[-1].end if spans else 0)
        self.append(b"\n" if spans else b"")
        settled = count = 0
        while count < len(spans) and spans[count].start == settled:
            if self._read(spans[count].end, 1) != b"\n":
                break
            settled, count = spans[count].end + 1, count + 1
        if moving := spans[count:]:
            with self._appending():
                for start, end in moving:
                    self._write(self._read(start, end - start) + b"\n", self._size())
                os.fsync(self._file.fileno())
                size = sum(end - start + 1 for start, end in moving)
                self._write(_MOVE % (settled, size), self._size())
            self._finish_move()

    def append(self, text: bytes) -> None:
        with self._appending():
            self._write(text, self._size() if self._is_regular else None)
            if self._is_named and not os.fstat(self._file.fileno()).st_nlink:
                raise OSError(errno.ENOENT, "It was deleted or replaced while the batch ran")

    def _finish_move(self) -> None:
        """Can be repeated, from wherever it was stopped."""
        tail_start = max(self._size() - 2 * len(_MOVE), 0)
        if not (move := _MOVE_AT_END.search(self._read(tail_start, 2 * len(_MOVE)))):
            return
        to, size = map(int, move.groups())
        if (source := tail_start + move.start() - size) < to + size:
            return  # Somebody has edited the file since.
        with self._explained():
            os.fsync(self._file.fileno())
            for done in range(0, size, _CHUNK_BYTES):
                self._write(self._read(source + done, min(size - done, _CHUNK_BYTES)), to + done)
            os.fsync(self._file.fileno())
            self._file.truncate(to + size)

    @contextmanager
    def _appending(self) -> Iterator[None]:
        """All of it or none, since the next answer would be joined to half a line."""
        size = self._size()
        try:
            with self._explained():
                yield
        except BaseException:
            with suppress(OSError):  # A pipe takes nothing back.
                self._file.truncate(size)
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            cure = "free some space, and repeat" if is_full else "repeat"
            cause = f"{error.strerror}: {cure} the command to resume"
            # Not a StorageError, which would be taken for a replica's.
            raise OSError(error.errno, cause, str(self.path)) from None

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    def _write(self, text: bytes, start: int | None) -> None:
        if start is not None:
            self._file.seek(start)
        rest = memoryview(text)
        while rest:
            rest = rest[self._file.write(rest) :]


def _open(path: Path) -> io.FileIO:
    """Only a regular file is opened for reading too."""
    status = path.stat() if path.exists() else None
    is_regular = status is None or stat.S_ISREG(status.st_mode)
    if status and is_regular and _is_stream(status, _STDERR):
        raise InvalidArgumentError(
            f"stderr goes to {path} too, and would spoil the answers: send it elsewhere"
        )
    if status and _is_stream(status, _STDOUT) and not (is_regular and status.st_size):
        file = io.FileIO(os.dup(_STDOUT), "w")  # Not every kind can be opened again by name.
        if sys.platform != "win32":
            os.set_blocking(file.fileno(), True)
        return file
    if not is_regular:
        return io.FileIO(path, "w")
    return io.FileIO(path, "r+", opener=lambda name, how: os.open(name, how | os.O_CREAT, 0o666))


def _is_stream(status: os.stat_result, descriptor: int) -> bool:
    try:
        return bool(status.st_ino) and os.path.samestat(status, os.fstat(descriptor))
    except OSError:
        return False


@contextmanager
def _locked(file: io.FileIO, path: Path) -> Iterator[None]:
    """The lock is on the file and not on its name, and ends with the process."""
    try:
        _lock(file, hold=True)
    except (BlockingIOError, PermissionError):
        raise InvalidArgumentError(
            f"Another batch is writing to {path}, so the file is left alone: wait for that one to "
            "end, or name another"
        ) from None
    except OSError as error:  # Some clusters' file systems have no locks.
        logger.warning("Cannot lock %s (%s): start no other batch on it", path, error.strerror)
    try:
        yield
    finally:
        with suppress(OSError):
            _lock(file, hold=False)  # Closing is not enough where the shell shares the file.
            file.seek(0, os.SEEK_END)
