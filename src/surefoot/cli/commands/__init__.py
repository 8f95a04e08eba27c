"""One module for each command.

Each has a docstring for its `--help`, a `SUMMARY`, its `OPERANDS`, `add_arguments(parser)` and
`execute(arguments)`. All are imported for every command line, so slow imports wait until one of
those is called.
"""

from types import ModuleType

from surefoot.cli.commands import batch, bench, convert, doctor, inspect, run, serve

COMMANDS: dict[str, ModuleType] = {
    "run": run,
    "serve": serve,
    "batch": batch,
    "convert": convert,
    "inspect": inspect,
    "bench": bench,
    "doctor": doctor,
}
