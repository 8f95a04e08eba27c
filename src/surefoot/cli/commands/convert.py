"""Convert safetensors to a GGUF file, and print its path. A vision tower goes into a second
file beside it, whose name begins with mmproj-.

example:
  surefoot convert HuggingFaceTB/SmolLM2-360M-Instruct --format f16 -o smol.gguf
"""

import os
import sys
from argparse import ArgumentParser, Namespace

from surefoot.cli import console, model_source

SUMMARY = "convert safetensors to GGUF"
OPERANDS = "MODEL"


def add_arguments(parser: ArgumentParser) -> None:
    model_source.add_source_arguments(parser, converting=True)
    parser.add_argument(
        "-o",
        "--output",
        "--outfile",
        metavar="OUT",
        help="the file to write (default: one in Surefoot's cache)",
    )
    parser.add_argument(
        "--no-mmproj", dest="vision", action="store_false", help="leave out any vision tower"
    )


def execute(arguments: Namespace) -> None:
    path, projector = model_source.convert_model(arguments)
    if projector and not arguments.quiet:
        console.status(f"Its projector is {console.printable(str(projector))}")
    # As bytes, so that `$(surefoot convert ...)` names the file whatever stdout's encoding.
    sys.stdout.buffer.write(os.fsencode(path) + b"\n")
