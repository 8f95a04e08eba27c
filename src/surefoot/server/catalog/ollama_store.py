"""Reads the models that Ollama has downloaded. Nothing is ever written there."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from surefoot.errors import ModelError, ModelFileError, UnsupportedModelError
from surefoot.server.catalog.details import read_details
from surefoot.server.catalog.entry import Entry, Modelfile, normal_name
from surefoot.server.catalog.ollama_manifests import Manifest, named_manifests, read_manifest
from surefoot.server.catalog.ollama_prompts import TEMPLATE_KEY, prompting_of
from surefoot.server.settings import ModelSettings
from surefoot.store.cache import cache_root

_LINUX_SERVICE_STORE = "/usr/share/ollama/.ollama/models"


class OllamaStore:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        usual = [os.path.expanduser("~/.ollama/models"), _LINUX_SERVICE_STORE]
        chosen = os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'")  # As Ollama reads it.
        self._roots = [Path(root).absolute() for root in ([chosen] if chosen else usual)]

    def find(self, key: str) -> Entry | None:
        found = self._manifests().get(key)
        return _with_prompting(self._read(*found)) if found else None

    def entries(self) -> list[Entry]:
        """To list, not to load. One that cannot be read explains itself when it is asked for."""
        entries = []
        for name, path in self._manifests().values():
            with suppress(ModelError):
                entries.append(self._read(name, path))
        return entries

    def _manifests(self) -> dict[str, tuple[str, Path]]:
        found: dict[str, tuple[str, Path]] = {}
        for root in self._roots:
            for name, path in named_manifests(root):
                found.setdefault(normal_name(name), (name, path))
        return found

    def _read(self, name: str, path: Path) -> Entry:
        try:
            manifest = read_manifest(path)
            modelfile = _modelfile(manifest)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelFileError(
                f"{name} in Ollama's store cannot be read ({error}): pull it again with Ollama"
            ) from None
        if "model" not in manifest.layers:
            raise UnsupportedModelError(
                f"{name} in Ollama's store has no GGUF weights: it runs in Ollama's cloud, or is "
                "kept in another format"
            )
        adapters = manifest.layers.get("adapter", [])
        if len(adapters) > 1:
            raise UnsupportedModelError(
                f"{name} in Ollama's store has {len(adapters)} adapters, and only one can be "
                "applied: merge the others into the weights"
            )
        weights = _joined(name, manifest.layers["model"])
        read_details(weights)  # Raises if they are missing or damaged.
        changes = {"model": name, "lora_path": str(adapters[0]) if adapters else None}
        return Entry(name, weights, self._settings.model_copy(update=changes), modelfile)


def _modelfile(manifest: Manifest) -> Modelfile:
    """A later layer replaces an earlier one of its kind, but parameters add up."""
    templates, systems, messages, parameters = (
        [blob.read_bytes().decode() for blob in manifest.layers.get(kind, ())]
        for kind in ("template", "system", "messages", "params")
    )
    return Modelfile(
        digest=manifest.digest,
        template=templates[-1] if templates else "",
        renderer=manifest.renderer,
        system=systems[-1] if systems else "",
        messages=[dict(message) for message in json.loads(messages[-1])] if messages else [],
        parameters={key: value for each in parameters for key, value in json.loads(each).items()},
    )


def _with_prompting(entry: Entry) -> Entry:
    modelfile = entry.modelfile
    prompting = prompting_of(entry.path, modelfile.template, modelfile.renderer)
    overrides = {TEMPLATE_KEY: prompting.template} if prompting.template else None
    changes = {"chat_format": prompting.chat_format, "kv_overrides": overrides}
    if prompting.cannot_chat:
        reason = (
            f"{entry.name} cannot chat: {prompting.cannot_chat}. Send raw prompts, or serve "
            f"{entry.path} with --chat_format"
        )
        modelfile = replace(modelfile, cannot_chat=reason)
    return replace(entry, settings=entry.settings.model_copy(update=changes), modelfile=modelfile)


def _joined(name: str, parts: list[Path]) -> Path:
    """A split model's parts are found by their names, so they get links in our own cache."""
    if len(parts) == 1:
        return parts[0]
    folder = cache_root() / "ollama-parts" / "-".join(part.name[-8:] for part in parts[:16])
    links = [folder / f"part-{at:05}-of-{len(parts):05}.gguf" for at in range(1, len(parts) + 1)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for link, part in zip(links, parts, strict=True):
            if link.resolve() != part.resolve():
                link.unlink(missing_ok=True)
                link.symlink_to(part)
    except OSError as error:
        raise ModelFileError(
            f"{name} in Ollama's store is in {len(parts)} parts, for which links cannot be made in "
            f"{folder} ({error.strerror}): set SUREFOOT_CACHE to a folder where they can"
        ) from None
    return links[0]
