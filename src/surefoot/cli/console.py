"""What the commands say on stderr, and text that is safe to show on a terminal."""

import errno
import io
import os
import re
import stat
import sys
from contextlib import suppress
from typing import TextIO

from surefoot.cli.option_flags import flags_by_keyword
from surefoot.text.printable import printable as printable

_TERMINAL_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")

# The library's messages name its keywords, where a user of the command needs the flags.
_FLAGS = {
    "rope_scaling_type=2": "--rope-scaling yarn",
    "use_mmap=False": "--no-mmap",
    "device=": "--device=",
    **{keyword: flag for keyword, flag in flags_by_keyword().items() if "_" in keyword},
}
_KEYWORD = re.compile(rf"(?<!\S)({'|'.join(_FLAGS)})(?![\w./\\-])")


def prepare_streams() -> None:
    """Makes a closed stream, or a character that a stream cannot encode, harmless."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 (it lives as long as we do)
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            errors = "surrogateescape" if mode == "r" else "replace"  # So that a chat can refuse.
            with suppress(io.UnsupportedOperation):  # A caller of `main` has begun to read it.
                stream.reconfigure(encoding=_encoding_for(stream), errors=errors)


def _encoding_for(stream: TextIO) -> str:
    """Windows gives pipes and files a legacy code page, which would lose most scripts."""
    is_chosen = bool(os.environ.get("PYTHONIOENCODING"))
    return "utf-8" if sys.platform == "win32" and not is_chosen else stream.encoding


def is_terminal(stream: TextIO) -> bool:
    """On Windows, `isatty` is true of the null device too."""
    if sys.platform == "win32" and stream.isatty():
        return type(getattr(getattr(stream, "buffer", None), "raw", None)) is not io.FileIO
    return stream.isatty()


def is_closed_pipe(cause: BaseException) -> bool:
    """Whether the reader of the output has gone. Windows calls that an invalid argument."""
    if sys.platform == "win32" and isinstance(cause, OSError) and cause.errno == errno.EINVAL:
        return cause.filename is None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(cause, BrokenPipeError)


def discard_unwritable_output() -> None:
    """Python would try again as it exits, and print the failure."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def without_controls(text: str) -> str:
    """Keeps newlines and tabs."""
    return _TERMINAL_CONTROLS.sub("", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: list[tuple[str, ...]]) -> str:
    """Aligned columns. Cells may come from a model's file, so they are made printable."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def status(text: str, end: str = "\n") -> None:
    """Dimmed on a terminal, to set it apart from a reply."""
    dim = is_terminal(sys.stderr) and shows_styles()
    print(f"\x1b[2m{text}\x1b[0m" if dim else text, end=end, file=sys.stderr, flush=True)


def shows_styles() -> bool:
    # Windows Terminal sets no TERM.
    is_capable = os.environ.get("TERM", "dumb") != "dumb" or (
        sys.platform == "win32" and "WT_SESSION" in os.environ
    )
    return is_capable and not os.environ.get("NO_COLOR")


def warning(message: object) -> None:
    _report("warning", str(message))


def error(cause: BaseException) -> None:
    message = str(cause)
    if isinstance(cause, OSError) and cause.strerror:
        message = f"{cause.filename}: {cause.strerror}" if cause.filename else cause.strerror
    elif isinstance(cause, MemoryError):
        message = message or "Memory ran out"
    with suppress(OSError):  # If stderr is what failed, the exit status has to do.
        _report("error", message)


def with_flags(message: str) -> str:
    return _KEYWORD.sub(lambda match: _FLAGS[match[0]], message)


def _report(kind: str, message: str) -> None:
    print(f"surefoot: {kind}: {printable(with_flags(message))}", file=sys.stderr, flush=True)
