"""An empty catalogue, with stand-ins for all that it reads from."""

import os
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from support.hub_server import stand_in_hub
from support.ollama_registry import stand_in_registry


@contextmanager
def empty_catalogue(folder):
    """Its `work` is the working folder, and `held()` gives the large files in both caches."""
    for name in ("ollama", "work"):
        (folder / name).mkdir()
    with (
        stand_in_hub(folder) as hub,
        stand_in_registry(folder / "registry") as registry,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("OLLAMA_MODELS", str(folder / "ollama"))
        patch.chdir(folder / "work")

        def held():
            caches = (folder / "hub-cache", folder / "surefoot-cache")
            paths = (path for cache in caches for path in cache.rglob("*") if not path.is_symlink())
            return [path for path in paths if path.is_file() and os.stat(path).st_size > 20_000]

        yield SimpleNamespace(
            hub=hub, registry=registry, ollama=folder / "ollama", work=folder / "work", held=held
        )
