"""Pictures that the user names: with a flag, or by a path dragged or typed into a message."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from surefoot.errors import PictureError
from surefoot.vision.pictures import Picture, opened_picture

# Formats that cannot be read are among them, so that such a picture is refused and not ignored.
_EXTENSION = re.compile(
    r"\.(?:jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf])(?![\w/\\-]|\.\w)", re.IGNORECASE
)
_START = re.compile(r"""(?<![^\s(\['",])[^\s]""")
_ROOTED = re.compile(r"""['"]?(?:\.{0,2}[/\\]|~[/\\]|[a-z]:[/\\]|file://)""", re.IGNORECASE)
_QUOTES = "'\""
# A path may have spaces, so each of this many words before its extension may be its start.
_MOST_WORDS = 24
_LONGEST_PATH = 1024


class Mentions(NamedTuple):
    paths: list[str]
    text: str  # The message without them.
    missing: list[str]  # What looks like a picture's path, and is no file.


def checked(picture: Picture) -> Picture:
    """A bad one fails now, and not after a model has loaded or a question is typed."""
    try:
        picture.open()
    except PictureError as error:
        raise PictureError(f"Cannot use the picture {picture.name}. {error}") from None
    return picture


def read_picture(name: str) -> Picture:
    """From a URL, or a path that may be quoted or escaped as a terminal writes a dropped file."""
    path = next(filter(os.path.exists, _spellings(name)), None)
    picture = opened_picture(Path(path) if path else name)
    return checked(picture if picture.name else replace(picture, name="that was given as data"))


def is_picture_file(word: str) -> bool:
    return bool(_EXTENSION.fullmatch(os.path.splitext(word)[1])) and os.path.isfile(word)


def mentioned_in(message: str) -> Mentions:
    """A bare name, as in "rename logo.png", is only talk: a path has a folder in it."""
    paths, missing, kept, done, searched = [], [], [], 0, 0
    for extension in _EXTENSION.finditer(message):
        end = extension.end()
        first = max(done, end - _LONGEST_PATH)
        first = max(first, message.rfind("\n", first, end) + 1)
        starts = [each.start() for each in _START.finditer(message, first, end)][-_MOST_WORDS:]
        if found := next(_files(message, starts, end), None):
            start, end, path = found
            paths.append(path)
            kept.append(message[done:start].rstrip(" \t"))
            done = end
        elif rooted := [at for at in starts if at >= searched and _ROOTED.match(message, at)]:
            missing.append(message[rooted[-1] : end].lstrip(_QUOTES))
        searched = end
    text = "".join([*kept, message[done:]]).strip() if paths else message
    return Mentions(paths, text, missing)


def _files(message: str, starts: list[int], end: int) -> Iterator[tuple[int, int, str]]:
    for start in starts:
        is_quoted = message[start] in _QUOTES and message[end : end + 1] == message[start]
        word = message[start : end + is_quoted]
        if "/" in word or os.sep in word:
            for path in filter(os.path.isfile, _spellings(word)):
                yield start, end + is_quoted, path


def _spellings(word: str) -> Iterator[str]:
    yield os.path.expanduser(word)
    if len(word) > 1 and word[0] == word[-1] and word[0] in _QUOTES:
        word = word[1:-1].replace("'\\''", "'")
        yield os.path.expanduser(word)
    if word.lower().startswith("file://"):
        path = unquote(word[len("file://") :].removeprefix("localhost"))
        yield path.removeprefix("/") if sys.platform == "win32" else path
    yield os.path.expanduser(re.sub(r"\\(.)", r"\1", word))
