"""One module for each command.

Each has a docstring for its `--help`, a `SUMMARY`, its `OPERANDS`, `add_arguments(parser)` and
`execute(arguments)`. All are imported for every command line, so slow imports wait until one of
those is called.
"""

from surefoot.cli.commands import (
    batch,
    bench,
    compare,
    convert,
    cp,
    create,
    doctor,
    inspect,
    ps,
    pull,
    rm,
    run,
    serve,
    show,
    stop,
)
from surefoot.cli.commands import list as list_models

_CATALOGUE = (list_models, pull, rm, create, show, cp, ps, stop)
_IN_ORDER = (run, serve, *_CATALOGUE, batch, convert, compare, inspect, bench, doctor)
COMMANDS = {module.__name__.rpartition(".")[2]: module for module in _IN_ORDER}
