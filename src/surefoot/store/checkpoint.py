"""A transformers checkpoint's files, wherever they come from."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

CONFIG = "config.json"
NAMED_TEMPLATES_FOLDER = "additional_chat_templates"


@dataclass(frozen=True)
class Checkpoint:
    """A hub file is downloaded when its path is first asked for, so nothing unread is fetched."""

    origin: str  # The folder or repository, for messages.
    title: str
    files: Collection[str]
    path_of: Callable[[str], Path]


def is_safetensors(name: str) -> bool:
    return name.lower().endswith(".safetensors")


def top_level_safetensors(files: Collection[str]) -> list[str]:
    return sorted(name for name in files if is_safetensors(name) and "/" not in name)


def holds_checkpoint(files: Collection[str]) -> bool:
    return CONFIG in files and bool(top_level_safetensors(files))
