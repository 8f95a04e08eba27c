"""Text that arrives on stdin."""

import codecs
import locale
import os
import sys

from surefoot.errors import InvalidArgumentError

# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}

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
    text = _decode(sys.stdin.buffer.read()).lstrip("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return "\n".join(lines[filled[0] : filled[-1] + 1]) if filled else ""


def _decode(data: bytes) -> str:
    for encoding in _likely_encodings(data):
        try:
            if "\0" not in (text := data.decode(encoding)):
                return text
        except UnicodeDecodeError:
            continue
    raise InvalidArgumentError("The input on stdin is not text: convert it to UTF-8 or UTF-16")


def _likely_encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return [encoding]
    if b"\0" in data:  # UTF-16 has one in every space, newline and ASCII letter.
        return ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    return ["utf-8", locale.getpreferredencoding(False)]
