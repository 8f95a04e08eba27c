"""Finds a model by the name that a request gives. A name is only ever compared, never opened."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from surefoot import store
from surefoot.errors import InvalidArgumentError, ModelError, ModelNotFoundError
from surefoot.server.catalog.entry import Entry
from surefoot.server.catalog.folders import ServedFolder
from surefoot.server.configuration import Configuration, suits_any_model
from surefoot.server.settings import ModelSettings
from surefoot.server.tasks import PROMPT_LOOKUP
from surefoot.store import catalog
from surefoot.store.catalog.details import read_details
from surefoot.store.catalog.folders import models_in
from surefoot.store.names import normal_name, suggestion
from surefoot.store.sources import fetch_entry

_MOST_SUGGESTED = 20


class Catalog:
    """The configured models come first, then those of folders, then the catalogue's."""

    def __init__(
        self,
        configured: Sequence[Entry],
        found_models: ModelSettings,
        folders: Sequence[ServedFolder] = (),
    ) -> None:
        self.configured = configured
        self._found_models, self._folders = found_models, folders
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
        entries: list[Entry] = []
        folders = []
        for settings in configuration.models:
            settings = _with_draft_found(settings, progress)
            if folder := _as_folder(settings, progress):
                folders.append(folder)
            stored = _usual_in(folder) if folder else _stored(settings, progress)
            if stored:
                if not entries and settings.keep_alive is None:
                    settings = settings.model_copy(update={"keep_alive": math.inf})
                name = stored.name if folder else settings.model_alias or settings.model
                entries.append(Entry.of(name, stored, settings))
        return cls(entries, configuration.found_models, folders)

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
        for folder in self._folders:
            if stored := folder.find(name):
                served = self._by_name.get(normal_name(stored.name))
                is_same = served and served.path == stored.path
                try:
                    return served if is_same else _found(stored, folder.settings)
                except ModelError:  # It is not listed, so it must not hide one that is.
                    if not catalog.find(name):
                        raise
        stored = catalog.find(name)
        return _found(stored, self._found_models) if stored else None

    def entries(self) -> list[Entry]:
        """To list, not to load. One that cannot be read explains itself when it is asked for."""
        groups = [(folder.entries(), folder.settings) for folder in self._folders]
        found: dict[str, Entry] = {}
        for entries, usual in (*groups, (catalog.entries(), self._found_models)):
            for each in entries:
                if (key := normal_name(each.name)) not in self._by_name and key not in found:
                    with suppress(ModelError):
                        read_details(each.path)
                        length = usual.n_ctx or each.context_length or None
                        settings = usual.model_copy(update={"model": each.name, "n_ctx": length})
                        found[key] = Entry(each.name, each.path, settings, each.modelfile, each)
        return [*self.configured, *found.values()]


def _found(stored: catalog.Entry, settings: ModelSettings) -> Entry:
    read_details(stored.path)  # Raises if the weights are damaged.
    return Entry.of(stored.name, stored, settings.model_copy(update={"model": stored.name}))


def _as_folder(settings: ModelSettings, progress: bool) -> ServedFolder | None:
    """None if it names one model: a folder of safetensors, or of one model's files, does too."""
    path = Path(os.path.expanduser(settings.model)).absolute()
    if not settings.model or not os.path.isdir(path) or not suits_any_model(settings):
        return None
    places = [entry.path for entry, _ in models_in(path)]
    is_one = len(places) == 1 and places[0].is_file() and path in places[0].parents[:2]
    return ServedFolder(path, settings, progress) if places and not is_one else None


def _usual_in(folder: ServedFolder) -> catalog.Entry | None:
    """The one that `surefoot run FOLDER` would pick, which answers a request that names none."""
    entries = folder.entries()
    with suppress(ModelError):
        path = store.resolve_model(folder.settings.model, progress=False).absolute()
        return next((entry for entry in entries if entry.path == path), None)
    return entries[0] if len(entries) == 1 else None


def _stored(settings: ModelSettings, progress: bool) -> catalog.Entry:
    if settings.hf_model_repo_id:
        return fetch_entry(settings.hf_model_repo_id, settings.model, progress=progress)
    return store.resolve(settings.model, progress=progress)


def _with_draft_found(settings: ModelSettings, progress: bool) -> ModelSettings:
    if not settings.draft_model or settings.draft_model == PROMPT_LOOKUP:
        return settings
    path = store.resolve_model(settings.draft_model, progress=progress).absolute()
    return settings.model_copy(update={"draft_model": str(path)})
