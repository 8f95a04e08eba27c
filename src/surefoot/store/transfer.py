"""Downloading one file over huggingface_hub's HTTP client, from where the last attempt ended.

That package's own download drops a partial file, and Xet's writes one out of order. So every
file comes over plain HTTP, which the hub offers for files stored in Xet too.
"""

import errno
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO

from huggingface_hub import constants, get_hf_file_metadata, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from surefoot.errors import DownloadError
from surefoot.store.hub_errors import NotTheHubError, Retries, TransferError

# The hub's CDN sends no file of over 50 GB in one answer.
_LARGEST_REQUEST = 2**33
_LONGEST_LABEL = 40
_READ_BYTES = 2**20
_LARGEST_GIT_BLOB = 10 * 2**20  # Larger files are in LFS or Xet.
_ETAG = re.compile(r"[\w-]{1,128}", re.ASCII)  # It becomes a file's name.
HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_RANGE_START = re.compile(r"bytes (\d+)-")


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    etag: str
    size: int | None  # Some mirrors leave it out.
    open: Callable[[str, range | None], AbstractContextManager[Any]]

    @classmethod
    def at(cls, name: str, url: str) -> "RemoteFile":
        found = get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        if not found.commit_hash or not found.etag or not _ETAG.fullmatch(found.etag):
            raise NotTheHubError(f"{name} has no commit or no ETag")
        return cls(name, url, found.etag, found.size, streamed)

    def equals(self, path: Path) -> bool:
        """Whether a file of unknown origin is this one."""
        if not HASH.fullmatch(self.etag) or not os.path.isfile(path):
            return False
        with path.open("rb") as file:
            return path.stat().st_size == self.size and _Check(self, file).passes()


class _Check:
    """The ETag is the content's SHA-256 for a large file, and Git's hash for a small one.

    Some mirrors send a plain SHA-1, or an ETag that is no hash, which leaves only the size.
    """

    def __init__(self, remote: RemoteFile, file: BinaryIO) -> None:
        """Reads the file, which is then to grow only through `write`."""
        self._remote, self._file = remote, file
        self._algorithm = "sha1" if len(remote.etag) == 40 else "sha256"
        self._hash = hashlib.new(self._algorithm, usedforsecurity=False)
        self.size = self._feed(self._hash.update)

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()  # So that a killed process loses nothing.
        self._hash.update(data)
        self.size += len(data)

    def restart(self) -> None:
        self._file.truncate(0)
        self._hash = hashlib.new(self._algorithm, usedforsecurity=False)
        self.size = self._file.seek(0)

    def passes(self) -> bool:
        etag = self._remote.etag
        if self._remote.size not in (None, self.size):
            return False
        if not HASH.fullmatch(etag) or self._hash.hexdigest() == etag:
            return True
        if self._algorithm == "sha256" and self.size > _LARGEST_GIT_BLOB:
            return False
        blob = hashlib.new(self._algorithm, b"blob %d\0" % self.size, usedforsecurity=False)
        self._feed(blob.update)
        return blob.hexdigest() == etag

    def _feed(self, update: Callable[[bytes], None]) -> int:
        self._file.seek(0)
        while data := self._file.read(_READ_BYTES):
            update(data)
        return self._file.tell()


def download(
    remote: RemoteFile, partial: Path, retries: Retries, report: Callable[[int], None]
) -> None:
    """Completes `partial`, and checks it. `report` is told its size as it grows."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("a+b") as file:
        check = _Check(remote, file)
        # The second try is for damage in what an earlier process left, or on the way.
        for _ in range(2):
            _require_room(partial, (remote.size or 0) - check.size)
            _Transfer(remote, check, retries, report).finish()
            if check.passes():
                os.fsync(file.fileno())
                return
            check.restart()
    partial.unlink()
    raise DownloadError(
        f"{remote.name} came twice with other content than its hash says; a proxy or "
        "mirror changes it, so use another network or mirror (HF_ENDPOINT is the hub's)"
    )


class _Transfer:
    def __init__(
        self, remote: RemoteFile, check: _Check, retries: Retries, report: Callable[[int], None]
    ) -> None:
        self._remote, self._check, self._retries, self._report = remote, check, retries, report
        self._furthest = check.size

    def finish(self) -> None:
        if self._remote.size is None:
            self._retries.run(self._request)
            return
        while self._check.size < self._remote.size:
            self._retries.run(self._request)
        self._report(self._check.size)

    def _request(self) -> None:
        remote, check = self._remote, self._check
        start, span = check.size, None
        if remote.size is not None and (start or remote.size > _LARGEST_REQUEST):
            if start >= remote.size:  # The connection failed just after the last byte.
                return
            span = range(start, min(start + _LARGEST_REQUEST, remote.size))
        with remote.open(remote.url, span) as response:
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # It is sent from the start.
                check.restart()
            elif _first_byte(response) != start:
                check.restart()
                raise TransferError(f"the wrong part of {remote.name} was sent")
            self._report(check.size)
            furthest = self._furthest
            for data in response.iter_bytes():
                check.write(data)
                if remote.size is not None and check.size > remote.size:
                    check.restart()
                    raise NotTheHubError(f"{remote.name} is longer than its stated size")
                if check.size > self._furthest:
                    self._furthest = check.size
                    self._retries.reset()
                self._report(check.size)
        if check.size <= furthest and check.size < (remote.size or 0):
            raise TransferError(f"{remote.name} ends after {check.size} of {remote.size} bytes")


@contextmanager
def streamed(url: str, span: range | None) -> Iterator[Any]:
    """Each request goes to the hub, since the CDN's addresses expire. The client follows it there,
    and keeps the token back."""
    with requested(url, span, build_hf_headers()) as response:
        hf_raise_for_status(response)
        yield response


def requested(url: str, span: range | None, headers: dict[str, str]) -> AbstractContextManager[Any]:
    headers = headers | {"Accept-Encoding": "identity"}
    if span is not None:
        headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    return get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=timeout)


@contextmanager
def bar(name: str, size: int | None, partial: Path, shown: bool) -> Iterator[Callable[[int], Any]]:
    """Gives a function to tell how many bytes have come."""
    with (
        tqdm(  # type: ignore[no-untyped-call]
            desc="".join(filter(str.isprintable, name[-_LONGEST_LABEL:])),
            total=size,
            initial=partial.stat().st_size if partial.exists() else 0,
            unit="B",
            unit_scale=True,
            disable=None if shown else True,  # None is for "unless on a terminal".
        ) as drawn
    ):
        yield lambda done: drawn.update(done - drawn.n)


def _first_byte(response: Any) -> int | None:
    match = _RANGE_START.match(response.headers.get("Content-Range", ""))
    return int(match[1]) if match else None


def _require_room(path: Path, needed: int) -> None:
    free = shutil.disk_usage(path.parent).free
    if 0 < free < needed:  # Some network file systems always say 0.
        sizes = f"{needed / 1e6:,.0f} MB more are needed, and {free / 1e6:,.0f} MB are free"
        raise OSError(errno.ENOSPC, f"The disk is too full ({sizes})")
