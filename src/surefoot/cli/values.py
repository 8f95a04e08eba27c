"""The kinds of value that flags take. Nonsense is refused before any download starts."""

import re
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

from surefoot.errors import InvalidArgumentError
from surefoot.model.options import kinds


def of(kind: kinds.Kind) -> Callable[[str], Any]:
    def read(word: str) -> Any:
        # An unset variable in a script gives an empty word, which would pass for no flag at all.
        if not word:
            raise ArgumentTypeError(f"expected {kind.expected}, not ''")
        try:
            return kind.read(word)
        except InvalidArgumentError as error:
            raise ArgumentTypeError(str(error)) from None

    return read


def whole_number(lowest: int, highest: int = 2**30) -> Callable[[str], int]:
    return of(kinds.whole(lowest, highest))


name = of(kinds.NAME)


def text(word: str) -> str:
    """Python keeps the bytes that it cannot decode as surrogates, which a model would be given."""
    if found := re.search("[\udc80-\udcff]", word):
        byte, encoding = ord(found[0]) & 0xFF, sys.getfilesystemencoding().upper()
        raise ArgumentTypeError(
            f"the byte {byte:#04x} is not {encoding}: convert the text, or set LANG to its encoding"
        )
    return word


def stop_string(word: str) -> str:
    """Reads `\\n`, `\\t` and `\\\\`, since a newline is hard to type in a shell."""
    if not text(word):
        raise ArgumentTypeError("expected some text")
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], "\\"), word)
