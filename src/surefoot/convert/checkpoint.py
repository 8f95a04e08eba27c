"""A transformers checkpoint's files, wherever they come from."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

CONFIG = "config.json"
WHOLE_WEIGHTS = "model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
PICKLED_ADAPTER = "adapter_model.bin"
NAMED_TEMPLATES_FOLDER = "additional_chat_templates"
SOURCE_SUFFIXES = (".safetensors", ".json", ".model", ".jinja", "vocab.txt")

_SHARD = re.compile(r"\d-of-\d")


@dataclass(frozen=True)
class Checkpoint:
    """A hub file is downloaded when its path is first asked for, so nothing unread is fetched."""

    origin: str  # The folder or repository, for messages.
    title: str
    files: Collection[str]
    path_of: Callable[[str], Path]
    # For a repository: the one of a name and revision that an adapter gives, if there is one.
    find_base: Callable[[str, str | None], "Checkpoint | None"] = lambda *_: None


def is_safetensors(name: str) -> bool:
    return name.lower().endswith(".safetensors")


def top_level_safetensors(files: Collection[str]) -> list[str]:
    """The model's own, without an adapter's."""
    names = set(files) - {ADAPTER_WEIGHTS}
    return sorted(name for name in names if is_safetensors(name) and "/" not in name)


def is_in_checkpoint(name: str, files: Collection[str]) -> bool:
    # Mistral publishes the same weights a second time, as `consolidated`.
    if name in (WHOLE_WEIGHTS, ADAPTER_WEIGHTS) or name.startswith("consolidated"):
        return True
    if WHOLE_WEIGHTS in files or "/" in name:
        return False
    shards = list(filter(_SHARD.search, top_level_safetensors(files)))
    return name in shards or not shards


def holds_adapter(files: Collection[str]) -> bool:
    return any(name in files for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, PICKLED_ADAPTER))


def holds_checkpoint(files: Collection[str]) -> bool:
    return CONFIG in files and bool(top_level_safetensors(files))
