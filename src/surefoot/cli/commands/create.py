"""Give a name to a model with defaults of your own, which a Modelfile states.

examples:
  surefoot create pirate -f Modelfile
  printf 'FROM llama3.2\\nSYSTEM Talk like a pirate.' | surefoot create pirate -f -
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from surefoot.cli import console, quantities
from surefoot.cli.progress import plain_progress_unless_terminal
from surefoot.errors import InvalidArgumentError
from surefoot.model.options.parameters import own_options
from surefoot.store import catalog
from surefoot.util.text_files import cause_of, decode_text

SUMMARY = "make a model from a Modelfile"
OPERANDS = "MODEL"

_LARGEST_MODELFILE = 16 << 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the new name")
    parser.add_argument(
        "-f",
        "--file",
        default="Modelfile",
        metavar="FILE",
        help="- is stdin (default: %(default)s)",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def execute(arguments: Namespace) -> None:
    path = Path(os.path.expanduser(arguments.file))
    recipe = catalog.parse_modelfile(_read(path))
    own_options(arguments.model, recipe.modelfile)  # A wrong value fails before any download.
    with plain_progress_unless_terminal():
        entry = catalog.create_from(
            arguments.model, recipe, path.absolute().parent, progress=not arguments.quiet
        )
    print(f"Created {console.printable(entry.name)} ({quantities.size(entry.size)})")


def _read(path: Path) -> str:
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(_LARGEST_MODELFILE + 1)
        else:
            with path.open("rb") as file:
                data = file.read(_LARGEST_MODELFILE + 1)
        if data.startswith(b"GGUF"):
            raise ValueError("it is a model: name it after FROM in a Modelfile")
        if len(data) > _LARGEST_MODELFILE:
            raise ValueError(f"it is over {_LARGEST_MODELFILE >> 20} MiB")
        return decode_text(data)
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"Cannot read the Modelfile {path}: {cause_of(error)}") from None
