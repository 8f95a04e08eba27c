"""The text, or the picture, that arrives on stdin."""

import errno
import io
import os
import sys
import threading
from contextlib import suppress

from surefoot.cli import console
from surefoot.errors import InvalidArgumentError
from surefoot.util.text_files import cause_of, decode_text
from surefoot.vision.file_formats import format_of
from surefoot.vision.pictures import Picture

_PATIENCE_SECONDS = 3
_WAITING = "Waiting for stdin to end. Pass --no-stdin if it is no part of the prompt"
# More than any context holds, and a pipe may have no end.
_MOST_BYTES = 64 << 20


def read_piped(*, is_wait_expected: bool) -> str | Picture:
    """All of it. Text has no byte-order marks, carriage returns, or blank lines at either end."""
    # A parent process may pass on a pipe that it never closes, which would look like a hang.
    notice = threading.Timer(_PATIENCE_SECONDS, console.warning, [_WAITING])
    try:
        if not is_wait_expected:
            notice.start()
        if _is_picture(data := _read_to_end()):
            return Picture(data, name="on stdin")
        text = decode_text(data)
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(f"Cannot read stdin: {cause_of(error)}") from None
    finally:
        notice.cancel()
    lines = text.lstrip("\ufeff").split("\n")
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return "\n".join(lines[filled[0] : filled[-1] + 1]) if filled else ""


def _is_picture(data: bytes) -> bool:
    """Text may begin as a format does: an SVG drawing, say, or a note on GIF89a."""
    return format_of(data) is not None and b"\0" in data[:1024]


def _read_to_end() -> bytes:
    if sys.platform != "win32":
        # If the parent left it non-blocking, a pause would pass for the end.
        with suppress(io.UnsupportedOperation):
            os.set_blocking(sys.stdin.fileno(), True)
    try:
        data = sys.stdin.buffer.read(_MOST_BYTES + 1)
    except OSError as error:
        if error.errno == errno.EBADF:  # As `nohup` leaves it.
            return b""
        raise
    if len(data) > _MOST_BYTES:
        raise InvalidArgumentError(
            f"There is more than {_MOST_BYTES >> 20} MiB on stdin, which no context holds: send a "
            "part of it"
        )
    return data
