"""A model in the catalogue: its files and its defaults."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from surefoot.chat.messages import StoredMessage
from surefoot.errors import UnsupportedFeatureError

# "ollama" is its local store, and "converted" a conversion of one of the user's folders.
# An "orphan" was created from a file that is gone. An "adapter" is one of PEFT's, from the hub.
Origin = Literal[
    "path", "hub", "registry", "created", "ollama", "converted", "unfinished", "orphan", "adapter"
]


@dataclass(frozen=True)
class Modelfile:
    """A model's defaults, as Ollama keeps them beside its weights."""

    digest: str = ""  # Of Ollama's manifest, if there is one.
    template: str = ""  # In Go's language, or in Jinja.
    renderer: str = ""
    system: str = ""
    messages: Sequence[Mapping[str, Any]] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)  # By Ollama's names.
    licenses: Sequence[str] = ()
    cannot_chat: str = ""  # The reason. Only an entry that is prepared for loading has it.

    def conversation(self, messages: Sequence[Any]) -> list[Any]:
        """With what the Modelfile puts first."""
        if self.cannot_chat:
            raise UnsupportedFeatureError(self.cannot_chat)
        first = messages[0] if messages else None
        role = first.get("role") if isinstance(first, Mapping) else getattr(first, "role", None)
        stored = map(StoredMessage, self.messages)
        if role in ("system", "developer"):
            return [first, *stored, *messages[1:]]
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, *stored, *messages]


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path  # Of the weights, or of their first part.
    origin: Origin = "path"
    modelfile: Modelfile = Modelfile()
    adapters: tuple[Path, ...] = ()
    projector: Path | None = None
    draft: Path | None = None
    sources: tuple[Path, ...] = ()  # Other parts, and what the weights were converted from.
    # A `num_ctx` that the user wrote. A publisher's is for another engine's use of memory.
    context_length: int = 0

    @property
    def needed_files(self) -> list[Path]:
        return [self.path, *self.adapters, *filter(None, [self.draft])]

    @property
    def files(self) -> list[Path]:
        return [*self.needed_files, *filter(None, [self.projector]), *self.sources]

    @property
    def size(self) -> int:
        """Of all its files, in bytes."""
        return sum(map(size_of, {os.path.realpath(path) for path in self.files}))


def size_of(path: str | Path) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
