"""Remembers the models that clients have pulled, so that they outlast the server."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from surefoot.server.catalog.entry import Entry, normal_name
from surefoot.server.settings import ModelSettings
from surefoot.store.cache import cache_root
from surefoot.store.hub_cache import keep_download
from surefoot.store.listings import lacks_its_adapter
from surefoot.util.atomic import atomic_write


class PulledModels:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._folder = cache_root() / "pulled"

    def remember(self, name: str, path: Path) -> None:
        with atomic_write(self._record(normal_name(name))) as draft:
            draft.write_text(json.dumps({"name": name, "path": str(path.absolute())}), "utf-8")
        keep_download(path, f"pulled as {normal_name(name)}")

    def find(self, key: str) -> Entry | None:
        if entry := self._read(self._record(key)):
            keep_download(entry.path, f"pulled as {key}")
        return entry

    def entries(self) -> list[Entry]:
        entries = filter(None, map(self._read, self._folder.glob("*.json")))
        return sorted(entries, key=lambda entry: entry.name)

    def _record(self, key: str) -> Path:
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        return self._folder / f"{digest[:32]}.json"

    def _read(self, record: Path) -> Entry | None:
        with suppress(OSError, ValueError, KeyError, TypeError):  # It can be pulled again.
            fields = json.loads(record.read_bytes())
            if (path := Path(fields["path"])).is_file() and not lacks_its_adapter(path):
                return Entry(str(fields["name"]), path, self._settings)
        return None
