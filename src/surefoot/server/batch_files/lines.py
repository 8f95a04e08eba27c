"""The lines of a batch's input."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from surefoot.errors import InvalidArgumentError
from surefoot.server.protocols.bodies import Json
from surefoot.util.text_files import cause_of, read_text


@dataclass(frozen=True)
class Line:
    number: int
    id: str  # Follows from its text, so that a later run knows whether it has been answered.
    custom_id: str | None
    text: bytes
    fault: str  # Why it cannot be run, if that shows without a model.

    def request(self) -> Json:
        request: Json = json.loads(self.text.decode())
        return request


def read_lines(path: Path) -> list[Line]:
    lines = []
    numbers: dict[str, int] = {}
    for number, text in _numbered_lines(path):
        custom_id, fault = _check(text)
        if custom_id is not None and numbers.setdefault(custom_id, number) != number:
            fault = f"its custom_id is that of line {numbers[custom_id]}"
        id = f"batch_req_{hashlib.sha256(text).hexdigest()[:32]}"
        lines.append(Line(number, id, custom_id, text, fault))
    return lines


def _numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank, in UTF-8. A byte that is not UTF-8 spoils only its own line."""
    try:
        lines = read_text(path, "surrogateescape").split("\n")
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(f"Cannot read {path}: {cause_of(error)}") from None
    for number, line in enumerate(lines, 1):
        # Files that were joined have a mark at the start of each.
        if text := line.removeprefix("\ufeff").encode(errors="surrogateescape").strip():
            yield number, text


def _check(text: bytes) -> tuple[str | None, str]:
    try:
        request = json.loads(text.decode())
    except UnicodeDecodeError:
        return None, "it is not UTF-8: save the file in that encoding"
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        return None, f"it is not valid JSON: {cause}. Put one whole request on each line"
    if not isinstance(request, dict) or not isinstance(request.get("custom_id"), str):
        return None, "it must be an object with a custom_id, a url and a body"
    if request.get("method", "POST") != "POST":
        return request["custom_id"], "its method must be POST"
    if not isinstance(request.get("url"), str) or not isinstance(request.get("body"), dict):
        return request["custom_id"], "it needs a url, and an object as its body"
    return request["custom_id"], ""
