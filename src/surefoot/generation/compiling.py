"""Runs llguidance's compiler so that no grammar can take the process down."""

import _thread
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from surefoot.errors import GrammarError
from surefoot.generation.exiting import delays_exit

if TYPE_CHECKING:
    from llguidance import LLParserLimits

_MEBIBYTE = 1 << 20

# The compiler recurses along references, at up to 5 KB for each rule or schema that it is within.
_STACK_PER_LEVEL = 8 << 10
_LARGEST_STACK = 255 * _MEBIBYTE if os.name == "nt" else 1 << 40

_T = TypeVar("_T")


class CompilerPanicError(GrammarError):
    """A fault in llguidance, not in the grammar."""


def limits() -> "LLParserLimits":
    """llguidance's defaults protect a shared server's latency. Here a slow answer beats none."""
    from llguidance import LLParserLimits

    return LLParserLimits(
        max_items_in_row=50_000,
        initial_lexer_fuel=20_000_000,
        step_lexer_fuel=10_000_000,
        step_max_items=20_000_000,
        verbose_errors=False,
    )


def run_compiler(compiler: Callable[[str], _T], source: str) -> _T:
    """Calls it on a thread whose stack is deep enough for the source."""
    # No Thread or Future: Ctrl-C can land in the middle of their waits, and break their locks.
    outcome: list[_T | BaseException] = []
    (unfinished := threading.Lock()).acquire()
    compiler = delays_exit(compiler, caller=threading.get_ident())

    def run() -> None:
        try:
            outcome.append(compiler(source))
        except (Exception, SystemExit) as error:
            outcome.append(error)
        except BaseException as panic:  # Rust's are not an Exception.
            outcome.append(CompilerPanicError(f"llguidance failed on the grammar: {panic}"))
        finally:
            unfinished.release()

    levels = source.count("{") + source.count("\\n")
    size = (8 + levels * _STACK_PER_LEVEL // _MEBIBYTE) * _MEBIBYTE
    _start(run, min(size, _LARGEST_STACK))
    unfinished.acquire()
    if isinstance(result := outcome.pop(), BaseException):
        raise result
    return result


def _start(run: Callable[[], None], stack_size: int) -> None:
    # The size is a setting of the whole process.
    with _starting:
        usual = threading.stack_size(stack_size)
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError as error:
            raise GrammarError(f"The grammar is too large to compile: {error}") from None
        finally:
            threading.stack_size(usual)


def _new_lock() -> None:
    global _starting
    _starting = threading.Lock()


_starting = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)
