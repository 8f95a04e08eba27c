"""The `surefoot` command: runs one of `commands`, and turns its failures into exit statuses."""

import sys
import warnings
from collections.abc import Sequence

from surefoot.cli import console
from surefoot.cli.parser import UsageError, parse_arguments
from surefoot.errors import SurefootError

_FAILED = 1
_BAD_USAGE = 2
# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    console.prepare_streams()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: console.warning(message)
            arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
            arguments.execute(arguments)
        sys.stdout.flush()  # Here, where a full disk can still be reported.
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (UsageError, SurefootError, OSError, MemoryError) as error:
        if console.is_closed_pipe(error):
            return _PIPE_CLOSED
        console.error(error)
        return _BAD_USAGE if isinstance(error, UsageError) else _FAILED
    finally:
        console.discard_unwritable_output()
    return 0
