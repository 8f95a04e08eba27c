"""The context that a model would have, found without loading it or touching a GPU."""

import functools
import pickle
from dataclasses import replace
from pathlib import Path

from surefoot.errors import SurefootError
from surefoot.model.configuring import context_settings
from surefoot.model.loading import source_of
from surefoot.model.options.load import LoadOptions
from surefoot.native.context import Device
from surefoot.native.forecast import forecast
from surefoot.server.catalog.entry import Entry
from surefoot.store.catalog.details import read_details
from surefoot.store.opening import open_source


def expected_context_length(entry: Entry) -> int | None:
    """Exact with `n_ctx`. Without it, a GPU may have room for less. None if it cannot load."""
    try:
        options = pickle.dumps(LoadOptions.of(dict(entry.settings)))  # As a key for the cache.
        return _on_the_cpu(entry.path, read_details(entry.path).modified, options)
    except SurefootError:
        return None


@functools.lru_cache(maxsize=256)
def _on_the_cpu(path: Path, modified: float, pickled: bytes) -> int:
    options: LoadOptions = pickle.loads(pickled)
    with open_source(source_of(path, options)) as (file, _):
        return forecast(file, replace(context_settings(options), device=Device.CPU)).context_length
