"""Give a model a second name. Its files are shared, so this takes no space.

example:
  surefoot cp llama3.2:1b gpt-4o-mini
"""

from argparse import ArgumentParser, Namespace

from surefoot.cli import console
from surefoot.store import catalog

SUMMARY = "give a model a second name"
OPERANDS = "MODEL NAME"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="as `surefoot list` shows it")
    parser.add_argument("name", metavar="NAME", help="the new name")


def execute(arguments: Namespace) -> None:
    entry = catalog.copy(arguments.model, arguments.name)
    print(console.printable(f"Copied {arguments.model} to {entry.name}"))
