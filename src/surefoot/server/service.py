"""All that the routes of one server share."""

import asyncio
from dataclasses import dataclass

from surefoot.server.adapters import adapter_entries
from surefoot.server.catalog.catalog import Catalog
from surefoot.server.catalog.entry import Entry
from surefoot.server.configuration import Configuration
from surefoot.server.response_store import ResponseStore
from surefoot.server.settings import ServerSettings
from surefoot.server.supervision.pool import Pool


@dataclass(frozen=True)
class Service:
    settings: ServerSettings
    catalog: Catalog
    pool: Pool
    responses: ResponseStore

    @classmethod
    def of(cls, configuration: Configuration, *, progress: bool = False) -> "Service":
        catalog = Catalog.resolve(configuration, progress=progress)
        settings = configuration.server
        responses = ResponseStore(settings.max_stored_bytes, settings.max_stored_responses)
        return cls(settings, catalog, Pool(settings), responses)

    async def find(self, name: str | None) -> Entry:
        """A model that is not configured is looked for on the disk, which may take long."""
        entry = self.catalog.find_configured(name)
        entry = entry or adapter_entries(self.catalog.configured).get(name or "")
        return entry or await asyncio.to_thread(self.catalog.find, name)

    async def start(self) -> None:
        """Loads the first model, so that a fault in it shows before any client waits."""
        for entry in self.catalog.configured[:1]:
            await self.pool.load(entry)
