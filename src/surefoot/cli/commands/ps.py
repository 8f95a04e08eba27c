"""List the models that a running server has loaded, with their memory and their devices.

example:
  surefoot ps --port 11434
"""

import json
from argparse import ArgumentParser, Namespace
from datetime import datetime, timezone
from typing import Any

from surefoot.cli import console, quantities
from surefoot.cli.server_client import ServerClient, add_server_arguments

SUMMARY = "list the models that the server has loaded"
OPERANDS = "[MODEL]"

_FOR_EVER = 20 * 365 * 86400


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="", metavar="MODEL", help="a part of a name")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_server_arguments(parser)


def execute(arguments: Namespace) -> None:
    loaded = ServerClient(arguments).loaded()
    models = [each for each in loaded if arguments.model.lower() in each["name"].lower()]
    if arguments.json:
        print(json.dumps(models, indent=2))
    elif models:
        print(
            console.table([("NAME", "MEMORY", "RUNS ON", "CONTEXT", "STAYS"), *map(_row, models)])
        )
    else:
        console.status(f"No {'such ' * bool(loaded)}model is loaded")


def _row(model: dict[str, Any]) -> tuple[str, ...]:
    share = round(100 * model["size_vram"] / (model["size"] or 1))
    place = {0: "CPU", 100: "GPU"}.get(share, f"{share}% GPU, {100 - share}% CPU")
    ends = datetime.fromisoformat(model["expires_at"].replace("Z", "+00:00"))
    left = (ends - datetime.now(timezone.utc)).total_seconds()
    stays = "for ever" if left > _FOR_EVER else quantities.duration(left)
    context = f"{model.get('context_length', 0):,}"
    return model["name"], quantities.size(model["size"]), place, context, stays
