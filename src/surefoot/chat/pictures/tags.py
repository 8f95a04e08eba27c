"""A picture's place in a message's text.

It is a string of digits, which passes unchanged through repairs and templates, and which no text
can spell. So all that works on a conversation's text keeps its pictures in order.
"""

import re
import secrets

from surefoot.vision.limits import check_count
from surefoot.vision.pictures import Picture, inline_picture, naming

_START = str(secrets.randbelow(9 * 10**29) + 10**29)
TAG = re.compile(rf"{_START}(\d{{4}})")  # Its group is the picture's index.


class Gallery:
    """A conversation's pictures, in the order in which they were given."""

    def __init__(self) -> None:
        self.pictures: list[Picture] = []

    def add(self, source: object) -> str:
        """Gives its tag."""
        check_count(number := len(self.pictures) + 1)
        with naming(number):
            self.pictures.append(inline_picture(source))
        return tag(number - 1)


def tag(index: int) -> str:
    return f"{_START}{index:04}"


def divided(text: str) -> list[str | int]:
    """Into pictures' indices, and the texts between them."""
    return [int(part) if at % 2 else part for at, part in enumerate(TAG.split(text)) if part]


def untagged(text: str) -> str:
    """For a person to read."""
    return TAG.sub(lambda found: f"[picture {int(found[1]) + 1}]", text)
