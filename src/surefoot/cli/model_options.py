"""The flags that name and load a model, which the commands share."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surefoot import store
from surefoot.cli import model_changes, values
from surefoot.cli.progress import plain_progress_unless_terminal
from surefoot.convert.checkpoint import is_safetensors
from surefoot.convert.formats import DEFAULT_FORMAT
from surefoot.errors import InvalidArgumentError

if TYPE_CHECKING:
    from surefoot.llama import Llama

_ANY_MODEL = "a GGUF file, a folder, or a Hugging Face repository (owner/name or owner/name:TAG)"


def add_source_arguments(
    parser: ArgumentParser, *, converting: bool = False, optional: bool = False
) -> None:
    parser.add_argument(
        "model",
        nargs="?" if optional else None,
        metavar="MODEL",
        help="a folder or Hugging Face repository of safetensors" if converting else _ANY_MODEL,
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
        type=str.lower,
        choices=store.WEIGHT_FORMATS,
        metavar="FORMAT",
        help=f"the format to convert to, or pick: %(choices)s (default: {DEFAULT_FORMAT})",
    )


def add_loading_arguments(parser: ArgumentParser, *, context_size: bool = True) -> None:
    group = parser.add_argument_group("loading the model")
    if context_size:
        group.add_argument(
            "-c",
            "--ctx-size",
            type=values.whole_number(0),
            default=0,
            metavar="N",
            help="the context in tokens, rounded up to a multiple of 256 (default: the model's)",
        )
    group.add_argument(
        "-t",
        "--threads",
        type=values.whole_number(-1, 1024),
        metavar="N",
        help="CPU threads (default: the usable physical cores)",
    )
    group.add_argument(
        "--device",
        type=values.device,
        default="auto",
        metavar="DEVICE",
        help="auto, cpu, cuda or cuda:N; naming cuda requires it (default: %(default)s)",
    )
    group.add_argument(
        "-ngl",
        "--gpu-layers",
        "--n-gpu-layers",
        type=values.whole_number(-1),
        metavar="N",
        help="how many layers to put on a GPU; -1 is all",
    )
    experts = group.add_mutually_exclusive_group()
    experts.add_argument(
        "-ncmoe",
        "--n-cpu-moe",
        type=values.whole_number(-1),
        metavar="N",
        help="keep the experts of the first N layers on the CPU (default: those that do not fit)",
    )
    experts.add_argument("-cmoe", "--cpu-moe", action="store_true", help="keep them all there")
    group.add_argument(
        "--no-mmap", action="store_true", help="copy all weights instead of mapping the file"
    )
    model_changes.add_arguments(parser)


def llama_options(arguments: Namespace) -> dict[str, Any]:
    """`Llama`'s keywords, from the loading flags other than the context's size."""
    return model_changes.llama_options(arguments) | {
        "device": arguments.device,
        "n_gpu_layers": arguments.gpu_layers,
        "n_cpu_moe": -1 if arguments.cpu_moe else arguments.n_cpu_moe,
        "n_threads": arguments.threads,
        "use_mmap": not arguments.no_mmap,
    }


def find_model(arguments: Namespace, resolve: Callable[..., Path] = store.resolve_model) -> Path:
    """Downloads and converts as needed."""
    return _from_store(resolve, arguments, arguments.file)


def convert_model(arguments: Namespace) -> Path:
    return _from_store(store.convert_model, arguments, arguments.output)


def _from_store(get: Callable[..., Path], arguments: Namespace, file: str | None) -> Path:
    refuse_unused_flags(arguments)
    with plain_progress_unless_terminal():
        return get(
            arguments.model,
            file,
            weight_format=arguments.format or DEFAULT_FORMAT,
            revision=arguments.revision,
            progress=not arguments.quiet,
        )


def refuse_unused_flags(arguments: Namespace) -> None:
    """Each asks for other weights than those that would run."""
    path = os.path.expanduser(arguments.model)
    if os.path.isfile(path) and not is_safetensors(path):
        unused, reason = ["file", "format", "revision"], "a GGUF file, which is used as it is"
    else:
        unused, reason = ["revision"] if os.path.exists(path) else [], "not a repository"
    for flag in unused:
        if getattr(arguments, flag, None) is not None:
            raise InvalidArgumentError(
                f"--{flag} cannot apply, since {arguments.model} is {reason}: leave it out"
            )


def load_model(arguments: Namespace, **options: Any) -> "Llama":
    """`options` go to `Llama()`."""
    from surefoot.llama import Llama

    options = llama_options(arguments) | options  # Checked before any download.
    return Llama(find_model(arguments), **options)
