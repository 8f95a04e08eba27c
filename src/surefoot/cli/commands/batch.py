"""Answer a file of requests in the format of OpenAI's Batch API.

Run it again, with the same model, to resume: the answers that OUTPUT holds are kept, and failed
lines are tried again.

examples:
  surefoot batch HuggingFaceTB/SmolLM2-360M-Instruct in.jsonl out.jsonl
  surefoot batch /shared/model.gguf in.jsonl out.jsonl --ray auto
"""

import functools
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from surefoot import store
from surefoot.cli import console, model_source, option_flags, values
from surefoot.cli.extras import require_extra
from surefoot.errors import InvalidArgumentError

if TYPE_CHECKING:
    from surefoot.server.batch_files.lines import Line
    from surefoot.server.batch_files.replica import Replica

SUMMARY = "answer a file of requests, here or on a Ray cluster"
OPERANDS = "MODEL INPUT OUTPUT"


def add_arguments(parser: ArgumentParser) -> None:
    model_source.add_source_arguments(parser)
    parser.add_argument("input", metavar="INPUT", help="a request on each line")
    parser.add_argument("output", metavar="OUTPUT", help="gains a line for each")
    parser.add_argument(
        "--ray",
        type=values.name,
        metavar="ADDRESS",
        help="a Ray cluster to spread the lines over; auto finds one",
    )
    option_flags.add_load_flags(parser)


def execute(arguments: Namespace) -> None:
    require_extra("ray" if arguments.ray else "server")
    import asyncio

    from surefoot.server.batch_files.lines import read_lines
    from surefoot.server.batch_files.results import Results
    from surefoot.server.batch_files.running import Batch

    logging.basicConfig(format="%(message)s", handlers=[_LogAsWarnings()])
    source, output = (Path(os.path.expanduser(n)) for n in (arguments.input, arguments.output))
    is_stored = output.is_file() or output.is_fifo()  # A terminal may well be both.
    if is_stored and source.exists() and source.samefile(output):
        raise InvalidArgumentError(
            f"{output} is the input too, so the file is left alone: name another as the output"
        )
    if not (lines := read_lines(source)):
        console.warning(f"{arguments.input} holds no requests")
    with (
        Results.resumed(output, source, lines) as results,
        redirect_stdout(sys.stderr),  # Ray prints its nodes' news, and stdout may be the output.
        _replicas(arguments) as replicas,
    ):
        tally = _Tally(len(lines), len(results.answered), is_quiet=arguments.quiet)
        try:
            asyncio.run(Batch(arguments.model, lines, results, tally.note).run(replicas))
        finally:
            tally.end_line()
    if tally.failed:
        raise InvalidArgumentError(
            f"{tally.failed} of {console.counted(len(lines), 'line')} failed. The answers to the "
            f"rest are in {output}"
        )


@contextmanager
def _replicas(arguments: Namespace) -> Iterator[list["Replica"]]:
    from surefoot.server.batch_files.replica import LocalReplica
    from surefoot.server.configuration import exact_model_settings

    options = option_flags.load_options(arguments)
    options.lora_path = options.lora_path and _absolute_if_here(options.lora_path)
    named = (options.lora_adapters or {}).items()
    options.lora_adapters = {name: _absolute_if_here(file) for name, file in named} or None
    if not arguments.ray:
        options.draft_model = model_source.find_draft(arguments)
    elif options.draft_model:
        options.draft_model = _absolute_if_here(options.draft_model)
    settings = exact_model_settings(vars(options) | {"model": arguments.model})
    if not arguments.ray:
        entry = model_source.find_entry(arguments)
        yield [LocalReplica(lambda: entry, settings)]
        return
    from surefoot.server.batch_files.cluster import cluster_replicas

    chosen = model_source.store_keywords(arguments)
    chosen["progress"] = False
    name = _absolute_if_here(arguments.model)
    find_model = functools.partial(store.resolve, name, arguments.file, **chosen)
    with cluster_replicas(arguments.ray, find_model, settings) as replicas:
        yield replicas


def _absolute_if_here(name: str) -> str:
    """A node has another working folder."""
    return os.path.abspath(name) if os.path.exists(name) else name


class _LogAsWarnings(logging.Handler):
    """What is logged may quote a model's file or a line."""

    def emit(self, record: logging.LogRecord) -> None:
        console.warning(self.format(record))


class _Tally:
    """Shows the count in place on a terminal, and at each hundredth in a log."""

    def __init__(self, total: int, done: int, *, is_quiet: bool) -> None:
        self.failed = 0
        self._total, self._done = total, done
        self._is_quiet = is_quiet
        self._is_in_line = False
        if done and not is_quiet:
            console.status(f"Resuming: {done:,} of {total:,} lines are answered already")

    def note(self, line: "Line", failure: str) -> None:
        self._done += 1
        if failure:
            self.failed += 1
            self.end_line()
            console.warning(f"line {line.number}: {failure}")
        if self._is_quiet:
            return
        text = f"{self._done:,} of {self._total:,} lines done"
        if console.is_terminal(sys.stderr):
            console.status(f"\r{text}", end="")
            self._is_in_line = True
        elif 100 * self._done // self._total > 100 * (self._done - 1) // self._total:
            console.status(text)

    def end_line(self) -> None:
        if self._is_in_line:
            console.status("")
        self._is_in_line = False
