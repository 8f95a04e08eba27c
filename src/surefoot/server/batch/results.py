"""A batch's output, which is also all that is needed to resume it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from surefoot.errors import InvalidArgumentError
from surefoot.server.batch.lines import Line
from surefoot.server.bodies import Json
from surefoot.store.atomic import atomic_write

_START = b'{"id": "batch_req_'


class Results:
    def __init__(self, file: BinaryIO, answered: set[str]) -> None:
        self.answered = answered  # The ids that earlier runs left.
        self._file = file

    @classmethod
    @contextmanager
    def resumed(cls, path: Path, lines: Sequence[Line]) -> Iterator["Results"]:
        """Keeps the answers that are there. Failures are dropped, to be tried again."""
        answered = _keep_answers(path.resolve(), lines) if path.is_file() else set()
        with path.open("ab") as file:
            yield cls(file, answered)

    def write_answer(self, line: Line, status: int, body: Json) -> None:
        response = {"status_code": status, "request_id": line.id, "body": body}
        error = body["error"] if status != 200 else None
        self._write(line, response, error and (error["code"] or error["type"], error["message"]))

    def write_fault(self, line: Line) -> None:
        self._write(line, None, ("invalid_line", line.fault))

    def _write(self, line: Line, response: Json | None, failure: tuple[str, str] | None) -> None:
        error = failure and {"code": failure[0], "message": failure[1], "line": line.number}
        record = {"id": line.id, "custom_id": line.custom_id, "response": response, "error": error}
        self._file.write(json.dumps(record).encode() + b"\n")
        self._file.flush()


def _keep_answers(path: Path, lines: Sequence[Line]) -> set[str]:
    wanted, answered = {line.id for line in lines}, set()
    with atomic_write(path) as draft, path.open("rb") as old, draft.open("wb") as new:
        for number, text in enumerate(old, 1):
            if not text.endswith(b"\n") and _START.startswith(text[: len(_START)]):
                break  # A run was killed as it wrote this.
            id, has_failed = _read_record(text)
            if not id or (id not in wanted and not has_failed):
                raise InvalidArgumentError(
                    f"Line {number} of {path} is no answer to a line of this batch, so the file is "
                    "left alone: name another, or delete it"
                )
            if not has_failed:
                answered.add(id)
                new.write(text)
    return answered


def _read_record(text: bytes) -> tuple[str | None, bool]:
    try:
        record = json.loads(text)
        return (record["id"], bool(record["error"])) if text.startswith(_START) else (None, False)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None, False
