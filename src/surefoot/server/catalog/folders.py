"""A folder of several models. It is read anew each time, so what is put there is served at once."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from surefoot import store
from surefoot.errors import ModelError
from surefoot.server.log import logger
from surefoot.server.settings import ModelSettings
from surefoot.store import catalog
from surefoot.store.catalog.folders import models_in
from surefoot.store.names import normal_name


class ServedFolder:
    def __init__(self, path: Path, settings: ModelSettings, progress: bool) -> None:
        """Safetensors are converted now, since no request should wait for that."""
        self.settings, self._path = settings, path
        self._converted = {}
        for entry, _ in models_in(path):
            if entry.path.is_dir():
                try:
                    converted = store.resolve_model(entry.path, progress=progress)
                except ModelError as error:
                    logger.warning("%s is not served: %s", entry.name, error)
                else:
                    self._converted[entry.path] = converted

    def entries(self) -> list[catalog.Entry]:
        return [entry for entry, _ in self._models()]

    def find(self, name: str) -> catalog.Entry | None:
        key, models = normal_name(name), list(self._models())
        by_name = (entry for entry, _ in models if normal_name(entry.name) == key)
        by_others = [entry for entry, others in models if key in map(normal_name, others)]
        return next(by_name, by_others[0] if len(by_others) == 1 else None)

    def _models(self) -> Iterator[tuple[catalog.Entry, list[str]]]:
        for entry, others in models_in(self._path):
            if not (path := self._converted.get(entry.path, entry.path)).is_dir():
                yield replace(entry, path=path), others
