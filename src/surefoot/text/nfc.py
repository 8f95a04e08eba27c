"""Unicode's composed form, in linear time."""

import re
import unicodedata

import regex

from surefoot.text.cutting import at_matches, parts

# Nothing joins what comes before an ASCII character, or one of the common ideographs.
_BOUNDARY = at_matches(re.compile(rb"[\x00-\x7f]|[\xe5-\xe9]"))
_MANY_MARKS = regex.compile(r"\p{M}{64,}")


def to_nfc(text: bytes) -> bytes:
    """Bytes that are not UTF-8 stay as they are."""
    return text if text.isascii() else b"".join(map(_composed, parts(text, _BOUNDARY)))


def _composed(text: bytes) -> bytes:
    characters = text.decode(errors="surrogateescape")
    ordered = _MANY_MARKS.sub(lambda run: _in_order(run[0]), characters, concurrent=False)
    return unicodedata.normalize("NFC", ordered).encode(errors="surrogateescape")


def _in_order(marks: str) -> str:
    """Decomposed and sorted by combining class, which `unicodedata` does in quadratic time."""
    marks = marks.translate({ord(each): unicodedata.normalize("NFD", each) for each in set(marks)})
    movable = "".join(filter(unicodedata.combining, set(marks)))
    return re.sub(f"[{movable}]{{2,}}", lambda run: _by_class(run[0]), marks) if movable else marks


def _by_class(marks: str) -> str:
    classes = {ord(mark): unicodedata.combining(mark) for mark in set(marks)}
    return "".join(
        marks.translate({code: code if own == kept else None for code, own in classes.items()})
        for kept in sorted(set(classes.values()))
    )
