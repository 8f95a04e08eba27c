"""Files that are kept under their SHA-256: a registry's layers, and clients' uploads."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from surefoot.errors import InvalidArgumentError, ModelFileError
from surefoot.store.cache import cache_root
from surefoot.util.atomic import atomic_write
from surefoot.util.interrupts import suppress

_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")


def blob_name(digest: str) -> str:
    if not (match := _DIGEST.fullmatch(digest)):
        raise InvalidArgumentError(f"{digest[:80]!r} is no digest: give sha256: and 64 hex digits")
    return f"sha256-{match[1]}"


def blob_path(digest: str) -> Path:
    return cache_root() / "blobs" / blob_name(digest)


def has_blob(digest: str) -> bool:
    """Raises `InvalidArgumentError` for what is not `sha256:HEX`."""
    return blob_path(digest).is_file()


class BlobWriter:
    """`with BlobWriter(digest) as blob: blob.write(data)`, as often as needed.

    The blob appears when the block ends well. If the bytes have another digest, that raises
    `InvalidArgumentError`. After any exception, nothing is left on the disk.
    """

    def __init__(self, digest: str) -> None:
        self.size = 0
        self._path, self._hash = blob_path(digest), hashlib.sha256()

    def __enter__(self) -> "BlobWriter":
        with ExitStack() as stack:
            draft = stack.enter_context(atomic_write(self._path))
            self._file = stack.enter_context(draft.open("r+b"))
            stack.push(self._check)
            self._stack = stack.pop_all()
        return self

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def _check(self, kind: object, *_: object) -> None:
        if kind is None and (found := f"sha256-{self._hash.hexdigest()}") != self._path.name:
            raise InvalidArgumentError(
                f"digest mismatch: the bytes are {found}, not {self._path.name}; send them again"
            )


def joined(name: str, parts: Sequence[Path]) -> tuple[Path, tuple[Path, ...]]:
    """The file to open, and the others. A split model's parts are found by their names, so they
    get links in our own cache."""
    if len(parts) == 1:
        return parts[0], ()
    kept = "-".join(part.name[-8:] for part in parts[:16])
    place = hashlib.sha256(os.fsencode(parts[0].parent)).hexdigest()[:8]
    folder = cache_root() / "ollama-parts" / f"{kept}-{place}"
    links = [folder / f"part-{at:05}-of-{len(parts):05}.gguf" for at in range(1, len(parts) + 1)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for link, part in zip(links, parts, strict=True):
            if not link.is_symlink():
                with suppress(FileExistsError):
                    _link(link, part)
    except OSError as error:
        raise ModelFileError(
            f"{name} is in {len(parts)} parts, for which links cannot be made in {folder} "
            f"({error.strerror}): set SUREFOOT_CACHE to a folder where they can"
        ) from None
    return links[0], (*links[1:], *parts)


def _link(link: Path, part: Path) -> None:
    try:
        link.symlink_to(part)
    except OSError:  # Windows lets few users make those.
        os.link(part, link)
