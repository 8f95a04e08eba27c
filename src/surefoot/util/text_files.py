"""Text as people save it: UTF-8, or UTF-16 with its byte-order mark, and any line endings."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]

# The high bytes of UTF-16, from Latin to Arabic, are these, and are valid UTF-8 too.
_CONTROLS = "".join(map(chr, range(9)))


def read_text(path: StrPath, errors: str = "strict") -> str:
    return decode_text(Path(os.path.expanduser(path)).read_bytes(), errors)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Its lines end in `\\n`, and the mark is left out. Raises a `UnicodeError` for `cause_of`."""
    import webencodings

    text: str = webencodings.decode(data, webencodings.UTF8, errors)[0]
    if 3 * sum(map(text.count, _CONTROLS)) > len(text):
        raise UnicodeError(
            "it is not text, or is UTF-32, or UTF-16 with no byte-order mark: save it as UTF-8"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cause_of(error: Exception) -> str:
    """Why a text file cannot be used, in one line."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if isinstance(error, UnicodeDecodeError) and error.encoding == "utf-8":
        line = error.object.count(b"\n", 0, error.start) + 1
        place = f"byte {error.object[error.start]:#04x} on line {line}"
        return f"it is not UTF-8 ({place}): save it in that encoding"
    if isinstance(error, UnicodeDecodeError):
        return "it is damaged UTF-16: save it again, as UTF-8"
    return " ".join(str(error).split())
