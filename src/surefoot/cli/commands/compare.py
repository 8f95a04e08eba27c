"""Measure how far OTHER's predictions are from MODEL's, to see what a format costs.

The text is a file of yours, or else some that MODEL writes itself. Safetensors
named as MODEL are taken in F16. --file, --format, --revision, the cache's types
and all that changes a model apply to OTHER alone.

examples:
  surefoot compare model-f16.gguf model-q4_k_m.gguf
  surefoot compare ./my-checkpoint ./my-checkpoint --format q4_0 --text notes.txt
"""

import json
from argparse import ArgumentParser, Namespace
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

from surefoot import store
from surefoot.cli import console, model_source, option_flags, values
from surefoot.cli.progress import plain_progress_unless_terminal
from surefoot.errors import DownloadError, InvalidArgumentError, ModelNotFoundError
from surefoot.model.model import Model
from surefoot.model.options.load import LOADING, REPLYING, LoadOptions
from surefoot.model.quality.comparison import Loader, compare, shared_vocabulary_size
from surefoot.model.quality.passages import (
    PASSAGE_TOKENS,
    Passage,
    passages_in_file,
    written_passages,
)
from surefoot.native.placement import format_bytes
from surefoot.store.entry import Entry, size_of
from surefoot.store.opening import files_of, open_model_file
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.checks import LARGEST_INT32
from surefoot.util.interrupts import suppress
from surefoot.util.progress import progress_bar

SUMMARY = "measure how far two models differ"
OPERANDS = "MODEL OTHER"

_UNUSED = [REPLYING, "pooling_type", "mmproj", "image_min_tokens", "image_max_tokens"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reference", metavar="MODEL", help="the reference, such as the F16 file")
    model_source.add_source_arguments(parser, metavar="OTHER")
    parser.add_argument("--text", metavar="FILE", help="the text to compare them on")
    for flag, lowest, default, purpose in [
        ("--tokens", 1, 4096, "how many tokens to compare, at most"),
        ("--passage-tokens", 4, PASSAGE_TOKENS, "cut --text into passages of this length"),
        ("--text-seed", 0, 0, "vary the text that MODEL writes"),
    ]:
        kind, help = values.whole_number(lowest, LARGEST_INT32), f"{purpose} (default: %(default)s)"
        parser.add_argument(flag, type=kind, default=default, metavar="N", help=help)
    parser.add_argument("--json", action="store_true", help="print JSON")
    option_flags.add_load_flags(parser, without=_UNUSED)


def execute(arguments: Namespace) -> None:
    options = option_flags.load_options(arguments, speculate=False, vision=False)
    with plain_progress_unless_terminal():
        reference = _reference(arguments.reference, progress=not arguments.quiet)
    other = model_source.find_entry(arguments)
    (tokenizer, described), (others_tokenizer, other_described) = map(_read, (reference, other))
    size = shared_vocabulary_size(tokenizer, others_tokenizer)
    load_reference = partial(Model.of, reference, _for_reference(options))
    with plain_progress_unless_terminal():
        passages = _passages(arguments, tokenizer, load_reference)
        total = 2 * sum(len(each.scored) for each in passages)
        with progress_bar("Comparing", total, not arguments.quiet) as advance:
            load_other = partial(Model.of, other, options)
            divergence = compare(load_reference, load_other, passages, size, advance=advance)
    report = {
        "reference": described,
        "other": other_described,
        "text": arguments.text,
        "passages": len(passages),
        **asdict(divergence),
    }
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report))


def _reference(name: str, *, progress: bool) -> Entry:
    """Against the usual Q8_0, every format would seem to cost what that one does too."""
    with suppress(ModelNotFoundError, InvalidArgumentError, DownloadError):
        return store.resolve(name, weight_format="f16", progress=progress)
    return store.resolve(name, progress=progress)


def _for_reference(options: LoadOptions) -> LoadOptions:
    """Only those that describe the machine."""
    names = {name for name, option in LoadOptions.declared().items() if option.group == LOADING}
    shared = {name: getattr(options, name) for name in names - {"type_k", "type_v"}}
    return LoadOptions(**shared, speculate=False)


def _read(entry: Entry) -> tuple[Tokenizer, dict[str, Any]]:
    with open_model_file(entry.path) as file:
        size = sum(map(size_of, files_of(entry.path, file)))
        return Tokenizer(file), {"path": str(entry.path), "file_bytes": size}


def _passages(arguments: Namespace, tokenizer: Tokenizer, load: Loader) -> list[Passage]:
    left = arguments.tokens
    if arguments.text is None:
        with (
            closing(load()) as model,
            progress_bar("Writing text", left, not arguments.quiet) as on,
        ):
            return written_passages(model, left, arguments.text_seed, advance=on)
    passages = []
    for tokens, start in passages_in_file(tokenizer, arguments.text, arguments.passage_tokens):
        passages.append(Passage(tokens[: start + left], start))
        if not (left := left - len(passages[-1].scored)):
            break
    return passages


def _as_text(report: dict[str, Any]) -> str:
    def model(key: str) -> str:
        return f"{report[key]['path']} ({format_bytes(report[key]['file_bytes'])})"

    amount = " in ".join(console.counted(report[f"{noun}s"], noun) for noun in ("token", "passage"))
    error = report["kl_standard_error"]
    spread = "" if error is None else f" (standard error {error:.6f})"
    first, second = report["reference_perplexity"], report["perplexity"]
    return console.table(
        [
            ("Reference", model("reference")),
            ("Other", model("other")),
            ("Text", f"{report['text'] or 'written by the reference'}: {amount}"),
            ("KL divergence", f"{report['kl_mean']:.6f}{spread}"),
            ("  median", f"{report['kl_median']:.6f}"),
            ("  99th percentile", f"{report['kl_99th_percentile']:.6f}"),
            ("Same top token", f"{report['top_token_agreement']:.2%}"),
            ("Perplexity", f"{second:.4f}, against {first:.4f} ({second / first - 1:+.2%})"),
        ]
    )
