"""Print a model's Modelfile: its files, template, system message, parameters and licence.

example:
  surefoot show llama3.2 > Modelfile
"""

import sys
from argparse import ArgumentParser, Namespace

from surefoot.cli import console
from surefoot.errors import LibraryError, ModelError
from surefoot.store import catalog
from surefoot.store.projectors import projector_of
from surefoot.store.projectors.projector import own_file
from surefoot.util.interrupts import suppress

SUMMARY = "print a model's Modelfile"
OPERANDS = "MODEL"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="as `surefoot list` shows it")
    parser.add_argument(
        "--modelfile", action="store_true", help="changes nothing; for habit's sake"
    )


def execute(arguments: Namespace) -> None:
    entry = catalog.require(arguments.model)
    adapters, draft = tuple(map(str, entry.adapters)), str(entry.draft or "")
    projector = str(entry.projector or "")
    with suppress(ModelError, LibraryError):  # The record can be shown without the header.
        projector = projector or own_file(projector_of(entry), entry.path)
    text = catalog.print_modelfile(
        catalog.Recipe(str(entry.path), entry.modelfile, adapters, draft, projector)
    )
    print(console.without_controls(text) if console.is_terminal(sys.stdout) else text, end="")
