"""Print a model's Modelfile: its files, template, system message, parameters and licence.

example:
  surefoot show llama3.2 > Modelfile
"""

import sys
from argparse import ArgumentParser, Namespace

from surefoot.cli import console
from surefoot.store import catalog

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
    text = catalog.print_modelfile(
        catalog.Recipe(str(entry.path), entry.modelfile, adapters, draft)
    )
    print(console.without_controls(text) if console.is_terminal(sys.stdout) else text, end="")
