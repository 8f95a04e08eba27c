"""Finds a model by the name that a request gives. A name is only ever compared, never opened."""

import math
from collections.abc import Sequence
from pathlib import Path

from surefoot import store
from surefoot.errors import InvalidArgumentError, ModelNotFoundError
from surefoot.server.catalog.entry import Entry, normal_name
from surefoot.server.catalog.ollama_store import OllamaStore
from surefoot.server.catalog.pulled import PulledModels
from surefoot.server.configuration import Configuration
from surefoot.server.settings import ModelSettings
from surefoot.server.tasks import PROMPT_LOOKUP

_MOST_SUGGESTED = 20


class Catalog:
    """The configured models come first, then the pulled ones, then those in Ollama's store."""

    def __init__(self, configured: Sequence[Entry], found_models: ModelSettings) -> None:
        self.configured = configured
        self.pulled = PulledModels(found_models)
        self._ollama = OllamaStore(found_models)
        self._by_name = {normal_name(entry.name): entry for entry in reversed(configured)}
        if twins := [e for e in configured if self._by_name[normal_name(e.name)] is not e]:
            raise InvalidArgumentError(
                f"Two models are named {twins[0].name}: give each a model_alias of its own"
            )
        for entry in configured:
            for name in (entry.settings.model, entry.path.name, entry.path.stem):
                self._by_name.setdefault(normal_name(name), entry)

    @classmethod
    def resolve(cls, configuration: Configuration, *, progress: bool = False) -> "Catalog":
        """Downloads and converts what is missing. The first model stays loaded by default."""
        models = [_with_draft_found(each, progress) for each in configuration.models]
        if models and models[0].keep_alive is None:
            models[0] = models[0].model_copy(update={"keep_alive": math.inf})
        entries = [Entry(m.model_alias or m.model, _path_of(m, progress), m) for m in models]
        return cls(entries, configuration.found_models)

    def find_configured(self, name: str | None) -> Entry | None:
        """Without a name, gives the first. Only this never reads the disk."""
        return self._by_name.get(normal_name(name)) if name else next(iter(self.configured), None)

    def find(self, name: str | None) -> Entry:
        if entry := self.find_configured(name):
            return entry
        if not name:
            raise InvalidArgumentError("The request must name a model")
        if entry := self.lookup(name):
            return entry
        names = ", ".join(entry.name for entry in self.entries()[:_MOST_SUGGESTED])
        raise ModelNotFoundError(
            f"model {name!r} not found. This server has: {names or 'none'}. To serve a model under "
            "that name, start it with --model_alias"
        )

    def lookup(self, name: str) -> Entry | None:
        key = normal_name(name)
        return self._by_name.get(key) or self.pulled.find(key) or self._ollama.find(key)

    def entries(self) -> list[Entry]:
        found = {normal_name(e.name): e for e in (*self._ollama.entries(), *self.pulled.entries())}
        return [*self.configured, *(e for key, e in found.items() if key not in self._by_name)]


def _path_of(settings: ModelSettings, progress: bool) -> Path:
    if settings.hf_model_repo_id:
        return store.fetch_model(settings.hf_model_repo_id, settings.model, progress=progress)
    return store.resolve_model(settings.model, progress=progress).absolute()


def _with_draft_found(settings: ModelSettings, progress: bool) -> ModelSettings:
    if not settings.draft_model or settings.draft_model == PROMPT_LOOKUP:
        return settings
    path = store.resolve_model(settings.draft_model, progress=progress).absolute()
    return settings.model_copy(update={"draft_model": str(path)})
