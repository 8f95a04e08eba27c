"""List the models that were downloaded, converted or created, and those in Ollama's store.

examples:
  surefoot list
  surefoot list qwen --json
"""

import json
import os
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from surefoot.cli import console, quantities
from surefoot.errors import LibraryError
from surefoot.store import catalog
from surefoot.store.projectors import can_see
from surefoot.store.records import NAMED

SUMMARY = "list the models on this machine"
OPERANDS = "[MODEL]"

_ORIGINS = {
    "hub": "Hugging Face",
    "registry": "Ollama's registry",
    "ollama": "Ollama's store",
    "converted": "a folder's conversion",
    "orphan": "a file that is gone",
    "adapter": "an adapter on Hugging Face",
    "unfinished": "an unfinished pull",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="", metavar="MODEL", help="a part of a name")
    parser.add_argument("--json", action="store_true", help="print JSON, with each model's files")


def execute(arguments: Namespace) -> None:
    entries = [*catalog.entries(), *catalog.leftovers()]
    models = [_described(each) for each in entries if arguments.model.lower() in each.name.lower()]
    models.sort(key=lambda model: -model["modified"])
    if arguments.json:
        print(json.dumps(models, indent=2))
    elif models:
        print(console.table([("NAME", "SIZE", "MODIFIED", "FROM", "SEES"), *map(_row, models)]))
    elif entries:
        console.status(f"No model's name holds {console.printable(arguments.model)}")
    else:
        console.status("No models yet. Get one with `surefoot pull NAME`, such as llama3.2:1b")


def _described(entry: catalog.Entry) -> dict[str, Any]:
    files = [path for path in dict.fromkeys(entry.files) if os.path.exists(path)]
    modified = 0.0
    with suppress(OSError, ValueError):
        if entry.origin in ("created", "orphan"):
            modified = NAMED.modified(entry.name)
        else:
            modified = max(path.stat().st_mtime for path in files)
    return {
        "name": entry.name,
        "origin": entry.origin,
        "size": entry.size,
        "modified": modified,
        "files": [str(path) for path in files],
        "vision": _sees(entry),
    }


def _sees(entry: catalog.Entry) -> bool | None:
    """None if the engine, which reads headers, does not load."""
    with suppress(LibraryError):
        return entry.origin not in ("unfinished", "orphan", "adapter") and can_see(entry)
    return None


def _row(model: dict[str, Any]) -> tuple[str, ...]:
    age = f"{quantities.duration(time.time() - model['modified'])} ago" if model["modified"] else ""
    origin = _ORIGINS.get(model["origin"], model["origin"])
    return (
        model["name"],
        quantities.size(model["size"]),
        age,
        origin,
        "yes" if model["vision"] else "",
    )
