"""What a batch's answers depend on, besides its lines."""

import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

from surefoot.model.configuring import context_settings
from surefoot.model.loading import source_of
from surefoot.model.options.load import LoadOptions
from surefoot.server.settings import ModelSettings
from surefoot.state.digests import file_digest
from surefoot.state.identity import changes_in
from surefoot.store.adapters import adapter_file
from surefoot.store.entry import Modelfile
from surefoot.store.opening import files_of, open_source
from surefoot.store.projectors import Projector, find_projector

_DIGITS = 16
# These count only where they are set, as outputs exist that were written without them.
_ALSO_CHANGING = (
    "pooling_type", "seed", "chat_format", "chat_template_kwargs", "last_n_tokens_size",
    "spm_infill", "lora_scales", "image_min_tokens", "image_max_tokens",
)  # fmt: skip


class Fingerprint(NamedTuple):
    """Outputs hold it, so it must never be computed differently. Devices and threads are no part
    of it: they change only rounding, and a cluster's nodes differ in them."""

    model: str  # By its content, wherever it lies.
    changes: str  # The adapter, overrides, RoPE, the cache's formats, and the options of replies.
    context: int

    def __str__(self) -> str:
        return f"{self.model}-{self.changes}-{self.context}"

    @classmethod
    def at_end_of(cls, text: str) -> "Fingerprint | None":
        found = re.search(r"-([0-9a-f]+)-([0-9a-f]+)-(\d+)$", text)
        return cls(found[1], found[2], int(found[3])) if found else None


def fingerprint_of(
    path: Path, settings: ModelSettings, modelfile: Modelfile | None = None
) -> Fingerprint:
    """Reads the model's files whole, the first time that they are seen on this machine."""
    options = LoadOptions.of(dict(settings))
    # As the engine has them, so that two spellings of one setting agree.
    context, source = context_settings(options), source_of(path, options)
    with open_source(source) as (file, _):
        parts = files_of(path, file)
        trained = file.setting("context_length")
        changes: list[object] = [
            changes_in(context, {}, file),
            source.overrides,
            [context.rope_freq_base, context.rope_freq_scale],
            source.adapter and [file_digest(source.adapter).hex(), context.adapter_scale],
        ]
        # One that comes with the model does not count, or a batch of text would have to fetch it.
        projector = find_projector(path, file, options.mmproj) if options.mmproj else None
    if isinstance(projector, Projector):
        changes.append(["mmproj", file_digest(projector.path(progress=False)).hex()])
    if others := {name: value for name, value in options.given().items() if name in _ALSO_CHANGING}:
        changes.append(others)
    if modelfile and any(own := [modelfile.system, modelfile.messages, modelfile.parameters]):
        changes.append(own)
    if named := (options.lora_adapters or {}).items():  # In order, since lines give their ids.
        changes.append(
            [[name, file_digest(adapter_file(file, path)).hex()] for name, file in named]
        )
    return Fingerprint(
        _short_digest(b"".join(map(file_digest, parts))),
        _short_digest(json.dumps(changes, sort_keys=True).encode()),
        context.context_length or (trained if isinstance(trained, int) else 0),
    )


def _short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]
