"""Reads the models that Ollama has downloaded. Nothing is ever written there."""

import os
from contextlib import suppress
from pathlib import Path

from surefoot.errors import ModelError, ModelFileError
from surefoot.store.catalog.ollama_manifests import (
    MANIFEST_FAULTS,
    entry_of,
    named_manifests,
    read_manifest,
)
from surefoot.store.entry import Entry
from surefoot.store.names import normal_name

_LINUX_SERVICE_STORE = "/usr/share/ollama/.ollama/models"


def find(name: str) -> Entry | None:
    found = _manifests().get(normal_name(name))
    return _read(*found) if found else None


def has(name: str) -> bool:
    return normal_name(name) in _manifests()


def entries() -> list[Entry]:
    """One that cannot be read explains itself when it is asked for."""
    found = []
    for name, path in _manifests().values():
        with suppress(ModelError):
            found.append(_read(name, path))
    return found


def _manifests() -> dict[str, tuple[str, Path]]:
    usual = [os.path.expanduser("~/.ollama/models"), _LINUX_SERVICE_STORE]
    chosen = os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'")  # As Ollama reads it.
    found: dict[str, tuple[str, Path]] = {}
    for root in [chosen] if chosen else usual:
        for name, path in named_manifests(Path(root).absolute()):
            found.setdefault(normal_name(name), (name, path))
    return found


def _read(name: str, path: Path) -> Entry:
    try:
        entry = entry_of(name, "ollama", read_manifest(path))
        entry.path.stat()
    except ModelError:
        raise
    except (OSError, *MANIFEST_FAULTS) as error:
        raise ModelFileError(
            f"{name} in Ollama's store cannot be read ({error}): pull it again with Ollama"
        ) from None
    return entry
