"""Tells models apart, so that one is never given another's cache."""

import hashlib
import json
import os
import secrets
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from surefoot.native.context import ContextSettings
from surefoot.native.model_file import ModelFile, Override

IDENTITY_BYTES = 32

# The start holds the metadata and the list of tensors. Of the rest, an even sample is enough to
# tell a fine-tune from its base, and keeps the cost to a fraction of a second for any file.
_HEAD_BYTES = 16 * 2**20
_SAMPLE_BYTES = 4096
_MOST_SAMPLES = 2**16
_SKETCH_SAMPLES = 2**10

_SETTINGS_THAT_CHANGE_THE_CACHE = (
    "key_format", "value_format", "rope_scaling", "yarn_ext_factor", "yarn_attn_factor",
    "yarn_beta_fast", "yarn_beta_slow", "yarn_original_context",
)  # fmt: skip


def changes_in(
    settings: ContextSettings, overrides: Mapping[str, Override], file: ModelFile
) -> dict[str, Override]:
    """Empty where everything is as the file has it."""
    usual = ContextSettings()
    changes: dict[str, Override] = {
        name: float(value)
        for name in _SETTINGS_THAT_CHANGE_THE_CACHE
        if (value := getattr(settings, name)) != getattr(usual, name)
    }
    # A state holds token ids, however a text became them.
    changes |= {
        f"kv:{key}": value for key, value in overrides.items() if not key.startswith("tokenizer.")
    }
    if _has_short_rope(settings, file):
        changes["short_rope"] = True
    return changes


def _has_short_rope(settings: ContextSettings, file: ModelFile) -> bool:
    """LongRoPE has other frequencies for a context within the original length."""
    metadata, architecture = file.metadata, file.metadata.get("general.architecture")
    original = metadata.get(f"{architecture}.rope.scaling.original_context_length") or metadata.get(
        f"{architecture}.context_length"
    )
    is_short = isinstance(original, int) and 0 < settings.context_length <= original
    return is_short and any(each.name == "rope_factors_short.weight" for each in file.tensors())


class ModelIdentity:
    """A digest of the files' contents, wherever they lie, and of the settings that change what
    they cache. Saved states hold it, so it must never be computed differently."""

    def __init__(
        self,
        parts: Sequence[Path],
        *,
        rope: tuple[float, float] = (0, 0),
        changes: Mapping[str, Override] | None = None,
        adapter: tuple[Path, float] | None = None,
    ) -> None:
        """`rope` is the base and the scale, and `adapter` a file and its scale."""
        prefix = struct.pack("<ff", *rope)
        samples = max(_MOST_SAMPLES // len(parts), 1)
        self._files = [_File(part, prefix, samples) for part in parts]
        if adapter:
            self._files.append(_File(adapter[0], struct.pack("<f", adapter[1]), _MOST_SAMPLES))
        self._changes = json.dumps(changes, sort_keys=True).encode() if changes else b""
        self._digest: bytes | None = None

    def digest(self) -> bytes:
        if self._digest is None:
            joined = (
                b"".join(file.digest(file.most_samples) for file in self._files) + self._changes
            )
            is_plain = len(joined) == IDENTITY_BYTES
            self._digest = joined if is_plain else hashlib.sha256(joined).digest()
        return self._digest

    def sketch(self) -> bytes:
        """Of the files alone, from so few samples that any load can afford it. Never stored."""
        digests = (file.digest(_SKETCH_SAMPLES) for file in self._files)
        return hashlib.sha256(b"".join(digests)).digest()


class _File:
    def __init__(self, path: Path, prefix: bytes, most_samples: int) -> None:
        self._path = path.absolute()
        self._stamp = _stamp(path.stat())
        self._prefix = prefix
        self.most_samples = most_samples

    def digest(self, most_samples: int) -> bytes:
        # Once a file has changed, nothing outside this process can be known to match.
        return self._read_digest(most_samples) or secrets.token_bytes(IDENTITY_BYTES)

    def _read_digest(self, most_samples: int) -> bytes | None:
        try:
            with self._path.open("rb") as file:
                if _stamp(status := os.fstat(file.fileno())) != self._stamp:
                    return None
                size = status.st_size
                digest = hashlib.sha256(self._prefix + struct.pack("<Q", size))
                digest.update(file.read(_HEAD_BYTES))
                stride = -(-size // (most_samples * _SAMPLE_BYTES)) * _SAMPLE_BYTES
                for offset in range(_HEAD_BYTES, size, stride):
                    file.seek(offset)
                    digest.update(file.read(_SAMPLE_BYTES))
                return digest.digest()
        except OSError:
            return None


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino
