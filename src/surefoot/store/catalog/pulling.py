"""Downloading a model by name, from the hub or from Ollama's registry."""

import hashlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from surefoot.errors import DownloadError, InvalidArgumentError, ModelNotFoundError
from surefoot.store.catalog.finding import find, nearest
from surefoot.store.catalog.removing import put
from surefoot.store.entry import Entry
from surefoot.store.names import HubName, hub_name, normal_name, registry_name
from surefoot.store.projectors.bringing import bring_projector
from surefoot.store.records import NAMED
from surefoot.store.sources import fetch_entry
from surefoot.util.interrupts import suppress


class Progress(NamedTuple):
    file: str  # Its name in a repository, or the start of a layer's digest.
    digest: str  # `sha256:HEX`, different for each file.
    completed: int
    total: int


def pull(
    name: str,
    on_progress: Callable[[Progress], None] | None = None,
    *,
    cancelled: threading.Event | None = None,
    update: bool = False,
    progress: bool = False,
    vision: bool = True,
) -> Entry:
    """A name that is here already needs no network, unless `update` asks for the newest version.

    `owner/name` is looked for on the hub, and then in the registry. `on_progress` is called on
    this thread for each piece that arrives, and `progress` draws bars on stderr. Setting
    `cancelled` raises `DownloadError` here, and the next pull carries on from there. Without
    `vision`, a hub model's projector is left for the first picture.
    """
    found = find(name)
    in_hub, in_registry = hub_name(name), registry_name(name)
    if update and found and found.origin == "created":
        raise InvalidArgumentError(
            f"{found.name} is a model that you created: to download that name, remove it first"
        )
    watch = _Watch(on_progress, cancelled)
    if found and not (update and found.origin in ("hub", "registry") and (in_hub or in_registry)):
        if vision and found.origin == "hub":
            with suppress(DownloadError):  # Offline, the first picture will ask again.
                return _with_projector(found, watch, progress)
            watch.pause(0)
        return found
    refusals = []
    if in_hub and not (found and found.origin == "registry"):
        from surefoot.store.hub_errors import RepositoryNotFoundError

        try:
            entry = _from_hub(name, in_hub, watch, update, progress)
            return _with_projector(entry, watch, progress) if vision else entry
        except RepositoryNotFoundError as error:
            refusals.append(str(error))
    if in_registry and not (found and found.origin == "hub"):
        from surefoot.store.catalog import registry

        try:
            return registry.download(in_registry, watch.report, watch.pause, progress)
        except ModelNotFoundError as error:
            refusals.append(str(error))
    reason = ". ".join(refusals) or (
        "A name to pull is one of Ollama's, such as llama3.2:1b, or hf.co/OWNER/NAME[:TAG]"
    )
    raise ModelNotFoundError(f"model {name[:400]!r} not found. {reason}{nearest(name)}")


class _Watch:
    def __init__(
        self, on_progress: Callable[[Progress], None] | None, cancelled: threading.Event | None
    ) -> None:
        self._on_progress, self._cancelled = on_progress, cancelled

    def report(self, file: str, digest: str, completed: int, total: int) -> None:
        self.pause(0)
        if self._on_progress:
            self._on_progress(Progress(file, digest, completed, total))

    def report_file(self, repository: str, file: str, completed: int, total: int) -> None:
        digest = hashlib.sha256(f"{repository}/{file}".encode()).hexdigest()
        self.report(file, f"sha256:{digest}", completed, total)

    def pause(self, seconds: float) -> None:
        """A rate limit can last for minutes, during which a pull must not outlive its caller."""
        if self._cancelled is None:
            if seconds:
                time.sleep(seconds)
        elif self._cancelled.wait(seconds):
            raise DownloadError("The pull was cancelled")


def _from_hub(name: str, parsed: HubName, watch: _Watch, update: bool, progress: bool) -> Entry:
    entry = fetch_entry(
        parsed.repo_id + (f":{parsed.tag}" if parsed.tag else ""),
        parsed.pattern,
        revision=parsed.revision or ("main" if update else None),
        progress=progress,
        on_download=partial(watch.report_file, parsed.repo_id),
        pause=watch.pause,
    )
    # Clients look for the name as they wrote it.
    is_same = normal_name(name) == normal_name(entry.name) and "://" not in name
    return put(replace(entry, name=name) if is_same else entry)


def _with_projector(entry: Entry, watch: _Watch, progress: bool) -> Entry:
    report = partial(watch.report_file, entry.name)
    if bring_projector(entry, progress=progress, on_download=report, pause=watch.pause):
        return NAMED.get(entry.name) or entry  # It has more files now.
    return entry
