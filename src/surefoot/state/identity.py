"""Tells models apart, so that one is never given another's cache."""

import hashlib
import os
import secrets
import struct
from pathlib import Path

IDENTITY_BYTES = 32

# The start holds the metadata and the list of tensors. Of the rest, an even sample is enough to
# tell a fine-tune from its base, and keeps the cost to a fraction of a second for any file.
_HEAD_BYTES = 16 * 2**20
_SAMPLE_BYTES = 4096
_MOST_SAMPLES = 2**16


class ModelIdentity:
    """A digest of the file's contents, wherever it lies, and of the settings that change what it
    caches. Saved states hold it, so it must never be computed differently."""

    def __init__(self, path: Path, rope_freq_base: float, rope_freq_scale: float) -> None:
        self._path = path.absolute()
        self._stamp = _stamp(path.stat())
        self._settings = struct.pack("<ff", rope_freq_base, rope_freq_scale)
        self._digest: bytes | None = None

    def digest(self) -> bytes:
        if self._digest is None:
            # Once the file has changed, nothing outside this process can be known to match.
            self._digest = self._read() or secrets.token_bytes(IDENTITY_BYTES)
        return self._digest

    def _read(self) -> bytes | None:
        try:
            with self._path.open("rb") as file:
                if _stamp(status := os.fstat(file.fileno())) != self._stamp:
                    return None
                size = status.st_size
                digest = hashlib.sha256(self._settings + struct.pack("<Q", size))
                digest.update(file.read(_HEAD_BYTES))
                stride = -(-size // (_MOST_SAMPLES * _SAMPLE_BYTES)) * _SAMPLE_BYTES
                for offset in range(_HEAD_BYTES, size, stride):
                    file.seek(offset)
                    digest.update(file.read(_SAMPLE_BYTES))
                return digest.digest()
        except OSError:
            return None


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino
