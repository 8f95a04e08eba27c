"""Reads what is typed in a chat."""

import os
import sys

from surefoot.cli import console
from surefoot.errors import InvalidArgumentError

_QUOTES = '"""'
_MORE = "... "
# Unless readline is editing a line, Linux's terminal drops what is past this.
_MOST_LINE_BYTES = 4095


def enable_line_editing() -> None:
    # Windows has no readline, but its console edits lines itself.
    if sys.platform != "win32" and console.is_terminal(sys.stdout):
        try:
            import readline
        except ImportError:
            return
        if "GNU" in (readline.__doc__ or "") and os.environ.get("TERM", "dumb") != "dumb":
            # Pasted lines then make one message. Python turns this off for its own prompt.
            readline.parse_and_bind("set enable-bracketed-paste on")


def keep_history(is_kept: bool) -> None:
    if readline := sys.modules.get("readline"):
        readline.set_auto_history(is_kept)


def read_line(prompt: str) -> str:
    if console.is_terminal(sys.stdout):
        return input(prompt)
    # `input` would put the prompt among the replies.
    print(prompt, end="", file=sys.stderr, flush=True)
    return input()


def read_rest_of_message(line: str) -> str:
    message = _joined(line)
    is_edited = "readline" in sys.modules and console.is_terminal(sys.stdout)
    longest = max(len(os.fsencode(each)) for each in (line, *message.split("\n")))
    if sys.platform == "linux" and not is_edited and longest >= _MOST_LINE_BYTES:
        raise InvalidArgumentError(
            f"The terminal cuts a line at {_MOST_LINE_BYTES} bytes, so the message was not sent: "
            f"break it into lines between {_QUOTES} and {_QUOTES}, or pipe it in"
        )
    return message


def _joined(line: str) -> str:
    """A message goes on inside triple quotes, and after a backslash that ends a line."""
    if line.lstrip().startswith(_QUOTES):
        text = line.lstrip().removeprefix(_QUOTES)
        while not text.rstrip().endswith(_QUOTES):
            text += "\n" + read_line(_MORE)
        return text.rstrip().removesuffix(_QUOTES).strip("\n")
    while line.endswith("\\"):
        line = line[:-1] + "\n" + read_line(_MORE)
    return line
