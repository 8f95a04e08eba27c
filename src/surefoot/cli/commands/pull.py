"""Download a model, or update it. A download that was cut off carries on where it ended.

examples:
  surefoot pull llama3.2:1b
  surefoot pull hf.co/bartowski/Llama-3.2-1B-Instruct-GGUF:Q8_0
"""

import os
from argparse import ArgumentParser, Namespace

from surefoot.cli import console, quantities
from surefoot.cli.progress import plain_progress_unless_terminal
from surefoot.errors import InvalidArgumentError
from surefoot.store import catalog

SUMMARY = "download a model"
OPERANDS = "MODEL ..."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="one of Ollama's names, or a Hugging Face repository or address",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    parser.add_argument(
        "--no-mmproj",
        dest="vision",
        action="store_false",
        help="leave a Hugging Face model's projector until its first picture",
    )


def execute(arguments: Namespace) -> None:
    for name in arguments.models:
        if os.path.isfile(name):
            raise InvalidArgumentError(f"{name} is a file here already: run it as it is")
        with plain_progress_unless_terminal():
            entry = catalog.pull(
                name, update=True, progress=not arguments.quiet, vision=arguments.vision
            )
        state = "is in Ollama's store" if entry.origin == "ollama" else "is ready"
        print(f"{console.printable(entry.name)} {state} ({quantities.size(entry.size)})")
