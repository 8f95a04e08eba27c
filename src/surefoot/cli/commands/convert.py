"""Convert safetensors or a GGUF file to a GGUF file in some format, and print its path.
A vision tower goes into a second file beside it, whose name begins with mmproj-.

examples:
  surefoot convert HuggingFaceTB/SmolLM2-360M-Instruct --format f16 -o smol.gguf
  surefoot convert model-f16.gguf --format q4_k_m --calibrate
  surefoot convert ./my-peft-adapter --base model.gguf -o adapter.gguf
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from surefoot import store
from surefoot.cli import console, model_source, values
from surefoot.cli.progress import plain_progress_unless_terminal
from surefoot.errors import InvalidArgumentError
from surefoot.store.adapters import convert_adapter, find_adapter
from surefoot.store.converting import convert
from surefoot.store.output import check_output
from surefoot.store.sources import expanded
from surefoot.util.checks import LARGEST_INT32

SUMMARY = "convert a model to GGUF, or quantize it"
OPERANDS = "MODEL"

_CALIBRATION_TOKENS = 16384


def add_arguments(parser: ArgumentParser) -> None:
    model_source.add_source_arguments(parser, converting=True)
    parser.add_argument(
        "-o",
        "--output",
        "--outfile",
        metavar="OUT",
        help="the file to write (default: one in Surefoot's cache; from a GGUF file or with "
        "--calibrate, one in this folder)",
    )
    parser.add_argument(
        "--no-mmproj", dest="vision", action="store_false", help="leave out any vision tower"
    )
    parser.add_argument(
        "--calibrate",
        "--imatrix",
        nargs="?",
        const=True,
        metavar="TEXT",
        help="first measure which errors matter: on a file of text, or on text that the model "
        "writes. An imatrix file of llama.cpp's serves too",
    )
    parser.add_argument(
        "--calibration-tokens",
        type=values.whole_number(16, LARGEST_INT32),
        metavar="N",
        help=f"how many tokens to measure on (default: {_CALIBRATION_TOKENS})",
    )
    parser.add_argument(
        "--base", metavar="BASE", help="MODEL is a PEFT adapter for this model: write only that"
    )


def execute(arguments: Namespace) -> None:
    path = _model(arguments) if arguments.base is None else _adapter(arguments)
    # As bytes, so that `$(surefoot convert ...)` names the file whatever stdout's encoding.
    sys.stdout.buffer.write(os.fsencode(path) + b"\n")


def _adapter(arguments: Namespace) -> Path:
    for flag in ("format", "revision", "calibrate", "calibration_tokens"):
        if getattr(arguments, flag) is not None:
            raise InvalidArgumentError(
                f"--{flag.replace('_', '-')} does not apply to an adapter: leave it out"
            )
    find_adapter(arguments.model)  # Before the base is downloaded.
    with plain_progress_unless_terminal():
        base = store.resolve_model(arguments.base, progress=not arguments.quiet)
    return convert_adapter(arguments.model, base, arguments.output)


def _model(arguments: Namespace) -> Path:
    chosen = model_source.store_keywords(arguments, converting=True)
    if arguments.calibrate is not None:
        from surefoot.model.quality.calibration import calibration_on

        text = None if arguments.calibrate is True else arguments.calibrate
        tokens = arguments.calibration_tokens or _CALIBRATION_TOKENS
        chosen["calibration"] = calibration_on(text, tokens, progress=not arguments.quiet)
        if text and arguments.output:  # An imatrix is a GGUF file, so it could be replaced.
            check_output(expanded(arguments.output), expanded(text))
    elif arguments.calibration_tokens:
        raise InvalidArgumentError(
            "--calibration-tokens needs --calibrate: add that, or leave it out"
        )
    with plain_progress_unless_terminal():
        path, projector = convert(
            arguments.model, arguments.output, vision=arguments.vision, **chosen
        )
    if projector and not arguments.quiet:
        console.status(f"Its projector is {console.printable(str(projector))}")
    return path
