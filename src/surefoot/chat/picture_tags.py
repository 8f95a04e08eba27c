"""A picture's place in a message's text.

It is a string of digits, which passes unchanged through repairs and templates, and which no text
can spell. So all that works on a conversation's text keeps its pictures in order.
"""

import re
import secrets

from surefoot.vision.limits import check_count
from surefoot.vision.pictures import Opener, Picture, inline_picture, naming

_START = str(secrets.randbelow(9 * 10**29) + 10**29)
TAG = re.compile(rf"{_START}(\d{{4}})")  # Its group is the picture's index.


class Gallery:
    """A conversation's pictures as they were given, and in that order."""

    def __init__(self) -> None:
        self.sources: list[object] = []
        self._inline: set[int] = set()

    def add(self, source: object) -> str:
        """Gives its tag."""
        check_count(len(self.sources) + 1)
        self.sources.append(source)
        return tag(len(self.sources) - 1)

    def add_inline(self, source: object) -> str:
        """Whatever the opener, this one cannot be a path or a URL."""
        self._inline.add(len(self.sources))
        return self.add(source)

    def opened(self, opener: Opener) -> list[Picture]:
        pictures = []
        for index, source in enumerate(self.sources):
            with naming(index + 1):
                pictures.append((inline_picture if index in self._inline else opener)(source))
        return pictures


def tag(index: int) -> str:
    return f"{_START}{index:04}"


def divided(text: str) -> list[str | int]:
    """Into pictures' indices, and the texts between them."""
    return [int(part) if at % 2 else part for at, part in enumerate(TAG.split(text)) if part]


def untagged(text: str) -> str:
    """For a person to read."""
    return TAG.sub(lambda found: f"[picture {int(found[1]) + 1}]", text)
