"""Text that arrives on stdin."""

import locale
import os
import sys

from surefoot.errors import InvalidArgumentError
from surefoot.text_files import decode_text, encoding_of

_MARKED = ("utf-8-sig", "utf-16", "utf-32")

if sys.platform == "win32":
    import _winapi
    import msvcrt
    import time

    def _is_typed_pipeline() -> bool:
        return False

    def _is_readable_within(seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        try:
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(sys.stdin.fileno()))[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
        except OSError:  # A file or a closed pipe, and neither blocks.
            pass
        return True

else:
    import select

    def _is_typed_pipeline() -> bool:
        """An interactive shell gives each command line a process group of its own, and the
        terminal. A program that merely passes on its stdin does neither."""
        try:
            return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp() != os.getpgid(os.getppid())
        except OSError:
            return False

    def _is_readable_within(seconds: float) -> bool:
        return bool(select.select([sys.stdin], [], [], seconds)[0])


def text_is_coming(patience_seconds: float) -> bool:
    """A silent pipe may be a slow program's, or one that a parent process will never write to or
    close. Only time tells them apart, unless someone typed the pipe."""
    return _is_typed_pipeline() or _is_readable_within(patience_seconds)


def read_text() -> str:
    """Without byte-order marks, carriage returns, or blank lines at either end."""
    lines = _decode(sys.stdin.buffer.read()).lstrip("\ufeff").split("\n")
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return "\n".join(lines[filled[0] : filled[-1] + 1]) if filled else ""


def _decode(data: bytes) -> str:
    for encoding in _likely_encodings(data):
        try:
            if "\0" not in (text := decode_text(data, encoding)):
                return text
        except UnicodeDecodeError:
            continue
    raise InvalidArgumentError("The input on stdin is not text: convert it to UTF-8 or UTF-16")


def _likely_encodings(data: bytes) -> list[str]:
    """A prompt need not start with ASCII, and a pipe is often in the locale's encoding."""
    if (encoding := encoding_of(data)) in _MARKED:
        return [encoding]
    if b"\0" in data:  # UTF-16 has one in every space, newline and ASCII letter.
        return ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    return ["utf-8", locale.getpreferredencoding(False)]
