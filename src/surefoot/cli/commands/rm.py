"""Remove a model, and free what Surefoot downloaded or converted for it.

Your own files, Ollama's store, and files that another name uses are never deleted. For a folder of
safetensors, its conversions are removed.

example:
  surefoot rm llama3.2:1b
"""

import os
from argparse import ArgumentParser, Namespace

from surefoot.cli import console, quantities
from surefoot.errors import InvalidArgumentError, ModelNotFoundError, SurefootError
from surefoot.store import catalog

SUMMARY = "remove a model, and free its space"
OPERANDS = "MODEL ..."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="as `surefoot list` shows it")


def execute(arguments: Namespace) -> None:
    """One that fails does not keep the others from being removed."""
    failures: list[SurefootError] = []
    for name in arguments.models:
        try:
            _report(name, _remove(name))
        except SurefootError as error:
            failures.append(error)
    for failure in failures[:-1]:
        console.error(failure)
    if failures:
        raise failures[-1]


def _remove(name: str) -> catalog.Removal:
    try:
        return catalog.remove(name)
    except ModelNotFoundError:
        if removal := catalog.remove_conversions(name):
            return removal
        if os.path.exists(os.path.expanduser(name)):
            raise InvalidArgumentError(
                f"{name} is your own, and Surefoot holds nothing that was made from it"
            ) from None
        raise


def _report(name: str, removal: catalog.Removal) -> None:
    lines = [f"Removed {name}, which freed {quantities.size(removal.freed)}"]
    if removal.used_by:
        lines.append(f"Kept the files of {', '.join(sorted(removal.used_by))}")
    if kept := removal.foreign:
        others = f" and {console.counted(len(kept) - 1, 'other file')}" * (len(kept) > 1)
        lines.append(f"Kept {kept[0]}{others}, which Surefoot did not download")
    print("\n".join(map(console.printable, lines)))
