"""The lines of a batch's input."""

import codecs
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from surefoot.errors import InvalidArgumentError
from surefoot.server.bodies import Json


@dataclass(frozen=True)
class Line:
    number: int
    id: str  # Follows from its text, so that a later run knows whether it has been answered.
    custom_id: str | None
    text: bytes
    fault: str  # Why it cannot be run, if that shows without a model.

    def request(self) -> Json:
        request: Json = json.loads(self.text)
        return request


def read_lines(path: Path) -> list[Line]:
    lines = []
    numbers: dict[str, int] = {}
    for number, text in enumerate(_as_utf8(path).split(b"\n"), 1):
        if not (text := text.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        custom_id, fault = _check(text)
        if custom_id is not None and numbers.setdefault(custom_id, number) != number:
            fault = f"its custom_id is that of line {numbers[custom_id]}"
        id = f"batch_req_{hashlib.sha256(text).hexdigest()[:32]}"
        lines.append(Line(number, id, custom_id, text, fault))
    return lines


def _as_utf8(path: Path) -> bytes:
    """Windows PowerShell's `>` writes UTF-16."""
    data = path.read_bytes()
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data
    try:
        return data.decode("utf-16").encode()
    except UnicodeDecodeError as error:
        raise InvalidArgumentError(
            f"{path} is damaged UTF-16 ({error.reason}): save it again, as UTF-8"
        ) from None


def _check(text: bytes) -> tuple[str | None, str]:
    try:
        request = json.loads(text)
    except UnicodeDecodeError:
        return None, "it is not UTF-8: save the file in that encoding"
    except (ValueError, RecursionError) as error:
        return None, f"it is not valid JSON: {getattr(error, 'msg', error)}"
    if not isinstance(request, dict) or not isinstance(request.get("custom_id"), str):
        return None, "it must be an object with a custom_id, a url and a body"
    if request.get("method", "POST") != "POST":
        return request["custom_id"], "its method must be POST"
    if not isinstance(request.get("url"), str) or not isinstance(request.get("body"), dict):
        return request["custom_id"], "it needs a url, and an object as its body"
    return request["custom_id"], ""
