"""Finds a model by the name that a request gives. A name is only ever compared, never opened."""

import math
from collections.abc import Sequence
from contextlib import suppress

from surefoot import store
from surefoot.errors import InvalidArgumentError, ModelError, ModelNotFoundError
from surefoot.server.catalog.entry import Entry
from surefoot.server.configuration import Configuration
from surefoot.server.settings import ModelSettings
from surefoot.server.tasks import PROMPT_LOOKUP
from surefoot.store import catalog
from surefoot.store.catalog.details import read_details
from surefoot.store.names import normal_name, suggestion
from surefoot.store.sources import fetch_entry

_MOST_SUGGESTED = 20


class Catalog:
    """The configured models come first, then those in the catalogue."""

    def __init__(self, configured: Sequence[Entry], found_models: ModelSettings) -> None:
        self.configured = configured
        self._found_models = found_models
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
        entries = [Entry.of(m.model_alias or m.model, _stored(m, progress), m) for m in models]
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
        names = [entry.name for entry in self.entries()]
        raise ModelNotFoundError(
            f"model {name!r} not found. This server has: "
            f"{', '.join(names[:_MOST_SUGGESTED]) or 'none'}. Pull it, or to serve another model "
            f"under that name, start with --model_alias{suggestion(name, names)}"
        )

    def lookup(self, name: str) -> Entry | None:
        if entry := self._by_name.get(normal_name(name)):
            return entry
        if not (stored := catalog.find(name)):
            return None
        read_details(stored.path)  # Raises if the weights are damaged.
        return Entry.of(stored.name, stored, self._settings_of(stored))

    def entries(self) -> list[Entry]:
        """To list, not to load. One that cannot be read explains itself when it is asked for."""
        found = []
        for each in catalog.entries():
            if normal_name(each.name) not in self._by_name:
                with suppress(ModelError):
                    read_details(each.path)
                    settings = self._settings_of(each)
                    found.append(Entry(each.name, each.path, settings, each.modelfile, each))
        return [*self.configured, *found]

    def _settings_of(self, stored: catalog.Entry) -> ModelSettings:
        return self._found_models.model_copy(update={"model": stored.name})


def _stored(settings: ModelSettings, progress: bool) -> catalog.Entry:
    if settings.hf_model_repo_id:
        return fetch_entry(settings.hf_model_repo_id, settings.model, progress=progress)
    return store.resolve(settings.model, progress=progress)


def _with_draft_found(settings: ModelSettings, progress: bool) -> ModelSettings:
    if not settings.draft_model or settings.draft_model == PROMPT_LOOKUP:
        return settings
    path = store.resolve_model(settings.draft_model, progress=progress).absolute()
    return settings.model_copy(update={"draft_model": str(path)})
