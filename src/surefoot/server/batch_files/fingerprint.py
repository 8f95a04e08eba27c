"""What a batch's answers depend on, besides its lines."""

import hashlib
import inspect
import json
import re
from pathlib import Path
from typing import NamedTuple

from surefoot.server.settings import ModelSettings

_DIGITS = 16


class Fingerprint(NamedTuple):
    """Outputs hold it, so it must never be computed differently. Devices and threads are no part
    of it: they change only rounding, and a cluster's nodes differ in them."""

    model: str  # By its content, wherever it lies.
    changes: str  # The adapter, overrides, RoPE and the cache's formats.
    context: int

    def __str__(self) -> str:
        return f"{self.model}-{self.changes}-{self.context}"

    @classmethod
    def at_end_of(cls, text: str) -> "Fingerprint | None":
        found = re.search(r"-([0-9a-f]+)-([0-9a-f]+)-(\d+)$", text)
        return cls(found[1], found[2], int(found[3])) if found else None


def fingerprint_of(path: Path, settings: ModelSettings) -> Fingerprint:
    """Reads the model's files whole, the first time that they are seen on this machine."""
    from surefoot.llama import Llama
    from surefoot.model import arguments, configuring, loading
    from surefoot.model.overrides import checked_overrides
    from surefoot.state.digests import file_digest
    from surefoot.state.identity import changes_in

    given = settings.model_dump(include=set(inspect.signature(Llama).parameters), exclude_none=True)
    # As the engine has them, so that two spellings of one setting agree.
    context = configuring.checked_settings(arguments.bound(Llama.__init__, path, **given))
    overrides = checked_overrides(settings.kv_overrides)
    adapter = loading.find_adapter(settings.lora_path) if settings.lora_path else None
    with loading.open_source(loading.ModelSource(path, overrides, adapter)) as (file, _):
        parts = loading.files_of(path, file)
        trained = file.metadata.get(f"{file.metadata.get('general.architecture')}.context_length")
        changes = [
            changes_in(context, {}, file),
            overrides,
            [context.rope_freq_base, context.rope_freq_scale],
            adapter and [file_digest(adapter).hex(), context.adapter_scale],
        ]
    return Fingerprint(
        _short_digest(b"".join(map(file_digest, parts))),
        _short_digest(json.dumps(changes, sort_keys=True).encode()),
        context.context_length or (trained if isinstance(trained, int) else 0),
    )


def _short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]
