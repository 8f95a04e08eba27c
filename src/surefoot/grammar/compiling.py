"""Runs llguidance's compiler so that no grammar can take the process down."""

import _thread
import functools
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from surefoot.errors import GrammarError
from surefoot.grammar.abandonment import stop_if_abandoned
from surefoot.grammar.exiting import delays_exit
from surefoot.util.interrupts import on_passing_thread, reraise_interrupt

if TYPE_CHECKING:
    from llguidance import LLParserLimits, LLTokenizer

_MEBIBYTE = 1 << 20

# The compiler recurses along references, at up to 5 KB for each rule or group that it is within.
_STACK_PER_LEVEL = 8 << 10
_LARGEST_STACK = 255 * _MEBIBYTE if os.name == "nt" else 1 << 40

# The parser compares each item of a row with all before it.
_LONGEST_ROW = 10_000
_MOST_COMPARISONS = 4_000_000_000  # For one token.

_PROBE_FUEL = 2_000_000  # A fifth of what a step of a reply may use.

_T = TypeVar("_T")


class CompilerPanicError(GrammarError):
    """A fault in llguidance, not in the grammar."""


def limits(source: str = "") -> "LLParserLimits":
    """llguidance's defaults protect a shared server's latency. Here a slow answer beats none.

    A larger `source` has longer rows, so it may have fewer of them for one token.
    """
    from llguidance import LLParserLimits

    row = min(len(source) // 4, _LONGEST_ROW) or 1
    return LLParserLimits(
        max_items_in_row=_LONGEST_ROW,
        initial_lexer_fuel=20_000_000,
        step_lexer_fuel=10_000_000,
        step_max_items=min(20_000_000, _MOST_COMPARISONS // row),
        verbose_errors=False,
    )


@functools.lru_cache(maxsize=4)  # The choices of one request have the same grammar.
def fault_in(source: str) -> str:
    """Why llguidance cannot use the grammar, or nothing."""
    from llguidance import LLMatcher

    validate = functools.partial(LLMatcher.validate_grammar_with_warnings, limits=limits())
    try:
        failed, messages = run_compiler(validate, source)
    except GrammarError:
        raise
    except ValueError as error:
        reraise_interrupt()
        return str(error)
    return messages[0] if failed else ""


@functools.lru_cache(maxsize=256)  # An agent sends the same tools with every turn.
def matches_any_text(lark: str) -> bool | None:
    """For a grammar of one lexeme. None if that is too complex to tell, and so to follow."""
    from llguidance import LLMatcher, LLParserLimits

    def first_step(source: str) -> str:
        fuel = LLParserLimits(initial_lexer_fuel=_PROBE_FUEL, step_lexer_fuel=_PROBE_FUEL)
        matcher = LLMatcher(_bytes_as_tokens(), source, log_level=0, limits=fuel)
        matcher.compute_bitmask()
        return matcher.get_error()

    try:
        fault = run_compiler(first_step, lark)
    except CompilerPanicError:
        return None
    return False if fault.startswith("NoExtension") else None if fault else True


@functools.cache
def _bytes_as_tokens() -> "LLTokenizer":
    from llguidance import LLTokenizer

    return LLTokenizer("byte")


def run_compiler(compiler: Callable[[str], _T], source: str) -> _T:
    """Calls it on a thread whose stack is deep enough for the source."""
    stop_if_abandoned()
    compiler = delays_exit(compiler, caller=threading.get_ident())

    def run() -> _T:
        try:
            return compiler(source)
        except (Exception, SystemExit):
            raise
        except BaseException as panic:  # Rust's are not an Exception.
            raise CompilerPanicError(f"llguidance failed on the grammar: {panic}") from None

    levels = sum(map(source.count, ("{", "(", "\\n")))
    size = (8 + levels * _STACK_PER_LEVEL // _MEBIBYTE) * _MEBIBYTE
    return on_passing_thread(run, functools.partial(_start, stack_size=min(size, _LARGEST_STACK)))


def _start(run: Callable[[], None], stack_size: int) -> bool:
    # The size is a setting of the whole process.
    with _starting:
        usual = threading.stack_size(stack_size)
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError as error:
            reraise_interrupt()
            raise GrammarError(f"The grammar is too large to compile: {error}") from None
        finally:
            threading.stack_size(usual)
    return True


def _new_lock() -> None:
    global _starting
    _starting = threading.Lock()


_starting = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)
