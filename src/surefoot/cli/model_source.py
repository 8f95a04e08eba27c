"""The flags that name a model, which the commands share."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from surefoot import store
from surefoot.cli.progress import plain_progress_unless_terminal
from surefoot.convert.checkpoint import is_safetensors
from surefoot.convert.formats import DEFAULT_FORMAT, full_name
from surefoot.errors import InvalidArgumentError
from surefoot.model.options.load import LoadOptions
from surefoot.store.entry import Entry
from surefoot.store.projectors import Blind, Projector, projector_of

_ANY_MODEL = (
    "a GGUF file, a folder, a Hugging Face repository (owner/name[:TAG]) or address, or a name "
    "such as llama3.2:1b"
)
_CONVERTIBLE = (
    "a GGUF file or its name in `list`, or a folder or Hugging Face repository of safetensors"
)


def add_source_arguments(
    parser: ArgumentParser,
    *,
    converting: bool = False,
    optional: bool = False,
    metavar: str = "MODEL",
) -> None:
    parser.add_argument(
        "model",
        nargs="?" if optional else None,
        metavar=metavar,
        help=_CONVERTIBLE if converting else _ANY_MODEL,
    )
    parser.add_argument(
        "-q", "--quiet", action="store_true", help="print only warnings and errors on stderr"
    )
    group = parser.add_argument_group("finding the model")
    if not converting:
        group.add_argument(
            "--file", metavar="GLOB", help="the GGUF file to pick in a repository or folder"
        )
    group.add_argument("--revision", metavar="REV", help="a repository's branch, tag or commit")
    group.add_argument(
        "--format",
        type=full_name,
        choices=store.WEIGHT_FORMATS,
        metavar="FORMAT",
        help=f"the format to convert to, or pick: %(choices)s (default: {DEFAULT_FORMAT})",
    )


def find_entry(arguments: Namespace, *, offline: bool = False) -> Entry:
    """Downloads and converts as needed."""
    with plain_progress_unless_terminal():
        chosen = store_keywords(arguments)
        return store.resolve(arguments.model, arguments.file, offline=offline, **chosen)


def find_model(arguments: Namespace, *, offline: bool = False) -> Path:
    return find_entry(arguments, offline=offline).path


def find_draft(arguments: Namespace) -> str | None:
    """The flags that pick among a repository's files are the main model's alone."""
    if not arguments.draft_model:
        return None
    with plain_progress_unless_terminal():
        path = store.resolve_model(arguments.draft_model, progress=not arguments.quiet)
    return str(path.absolute())


def find_projector(entry: Entry, options: LoadOptions) -> Projector | Blind:
    """As loading it with those options would."""
    if not options.vision:
        return Blind("--no-mmproj switches that off. Leave it out")
    return projector_of(entry, options.mmproj)


def store_keywords(arguments: Namespace, *, converting: bool = False) -> dict[str, Any]:
    _refuse_unused_flags(arguments, converting)
    return {
        "weight_format": arguments.format or DEFAULT_FORMAT,
        "revision": arguments.revision,
        "progress": not arguments.quiet,
    }


def _refuse_unused_flags(arguments: Namespace, converting: bool) -> None:
    """Each asks for other weights than those that would run."""
    path = os.path.expanduser(arguments.model)
    if os.path.isfile(path) and not is_safetensors(path) and not converting:
        unused, reason = ["file", "format", "revision"], "a GGUF file, which is used as it is"
    else:
        unused, reason = ["revision"] if os.path.exists(path) else [], "not a repository"
    for flag in unused:
        if getattr(arguments, flag, None) is not None:
            raise InvalidArgumentError(
                f"--{flag} cannot apply, since {arguments.model} is {reason}: leave it out"
            )
