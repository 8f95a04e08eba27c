"""Tells models apart, so that one is never given another's cache."""

import copy
import hashlib
import json
import secrets
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from surefoot.native.context import ContextSettings
from surefoot.native.model_file import ModelFile, Override
from surefoot.state.digests import HeldFile

IDENTITY_BYTES = 32

# How an identity starts. One with neither is from version 0.1, which sampled large files.
_WHOLE = b"whole:"
_ALIAS = b"alias:"

_HEAD_BYTES = 16 * 2**20
_SAMPLE_BYTES = 4096
_MOST_SAMPLES = 2**16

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
    trained = file.setting("context_length")
    original = file.setting("rope.scaling.original_context_length") or trained
    is_short = isinstance(original, int) and 0 < settings.context_length <= original
    return is_short and any(each.name == "rope_factors_short.weight" for each in file.tensors())


class ModelIdentity:
    """A digest of the files' whole contents, wherever they lie, and of the settings that change
    what they cache. Saved states hold it, so it must never be computed differently."""

    def __init__(
        self,
        parts: Sequence[Path],
        *,
        rope: tuple[float, float] = (0, 0),
        changes: Mapping[str, Override] | None = None,
        adapter: tuple[Path, float] | None = None,
    ) -> None:
        """`rope` is the base and the scale, and `adapter` a file and its scale."""
        self._files = [HeldFile(part) for part in parts]
        self._settings = [struct.pack("<ff", *rope)] * len(parts)
        self._most_samples = [max(_MOST_SAMPLES // len(parts), 1) for _ in parts]
        self._part_count = len(parts)
        self._changes = json.dumps(changes, sort_keys=True).encode() if changes else b""
        self._digest: bytes | None = None
        # It fits only this loaded model.
        self.alias = _ALIAS + secrets.token_bytes(IDENTITY_BYTES - len(_ALIAS))
        self._own_alias = self.alias
        if adapter:
            self._set_adapters([(HeldFile(adapter[0]), adapter[1])])

    @property
    def adapter_files(self) -> list[HeldFile]:
        return self._files[self._part_count :]

    def with_adapters(self, adapters: Sequence[tuple[HeldFile, float]]) -> "ModelIdentity":
        """Of the same model with these, in place of any that it has."""
        other = copy.copy(self)
        other._set_adapters(adapters)
        return self if other.alias == self.alias else other

    def digest(self) -> bytes:
        """May read all of the files. It is the alias if they were overwritten before that."""
        return self._digest_of(HeldFile.sha256) or self.alias

    def digest_at_hand(self) -> bytes | None:
        """For the way to a first token."""
        return self._digest_of(HeldFile.sha256_at_hand)

    def fits(self, owner: bytes, *, may_wait: bool = True) -> bool:
        """Whether a state with that identity is known to be this model's."""
        if owner.startswith(_WHOLE):
            return owner == (self.digest() if may_wait else self.digest_at_hand())
        return owner == (self.alias if is_alias(owner) else self._sampled_digest())

    def sketch(self) -> bytes:
        """Of the files alone, and so quick that any load can afford it. Never stored."""
        return hashlib.sha256(b"".join(file.sketch() for file in self._files)).digest()

    def remember_in(self, folder: Path) -> None:
        for file in self._files:
            file.remember_in(folder)

    def _set_adapters(self, adapters: Sequence[tuple[HeldFile, float]]) -> None:
        count, scales = self._part_count, [struct.pack("<f", scale) for _, scale in adapters]
        self._files = [*self._files[:count], *(file for file, _ in adapters)]
        self._settings = [*self._settings[:count], *scales]
        self._most_samples = [*self._most_samples[:count], *[_MOST_SAMPLES] * len(adapters)]
        self._digest = None
        marks = b"".join([self._own_alias, *(file.mark for file, _ in adapters), *scales])
        alias = (_ALIAS + hashlib.sha256(marks).digest())[:IDENTITY_BYTES]
        self.alias = alias if adapters else self._own_alias

    def _digest_of(self, digest_of: Callable[[HeldFile], bytes | None]) -> bytes | None:
        if self._digest is None:
            whole = hashlib.sha256()
            for file, settings in zip(self._files, self._settings, strict=True):
                if (digest := digest_of(file)) is None:
                    return None
                whole.update(digest + settings)
            whole.update(self._changes)
            self._digest = (_WHOLE + whole.digest())[:IDENTITY_BYTES]
        return self._digest

    def _sampled_digest(self) -> bytes | None:
        joined = b""
        for digest in map(_sampled, self._files, self._settings, self._most_samples):
            if digest is None:
                return None
            joined += digest
        joined += self._changes
        return joined if len(joined) == IDENTITY_BYTES else hashlib.sha256(joined).digest()


def is_alias(owner: bytes) -> bool:
    return owner.startswith(_ALIAS)


def _sampled(file: HeldFile, settings: bytes, most_samples: int) -> bytes | None:
    def pieces() -> Iterator[bytes]:
        yield settings + struct.pack("<Q", file.size)
        yield from file.read(0, _HEAD_BYTES)
        stride = -(-file.size // (most_samples * _SAMPLE_BYTES)) * _SAMPLE_BYTES
        for offset in range(_HEAD_BYTES, file.size, stride):
            yield from file.read(offset, offset + _SAMPLE_BYTES)

    return file.digest(b"%d samples after %b" % (most_samples, settings), pieces)
