"""A batch's output, which is also all that is needed to resume it."""

import errno
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from surefoot.errors import InvalidArgumentError
from surefoot.server.batch.lines import Line, numbered_lines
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
        path = Path(os.path.expanduser(path))
        answered = _keep_answers(path.resolve(), lines) if path.is_file() else set()
        with path.open("ab", buffering=0) as file:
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
        self._append(json.dumps(record).encode() + b"\n")

    def _append(self, text: bytes) -> None:
        """All of it or none, since the next answer would be joined to half a line."""
        done = 0
        try:
            while done < len(text):
                done += self._file.write(text[done:])
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(self._file.seek(-done, os.SEEK_END))
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            cure = "free some space, and repeat" if is_full else "repeat"
            cause = f"{error.strerror}: {cure} the command to resume"
            # Not a StorageError, which would be taken for a replica's.
            raise OSError(error.errno, cause, self._file.name) from None


def _keep_answers(path: Path, lines: Sequence[Line]) -> set[str]:
    wanted, answered = {line.id for line in lines}, set()
    with (
        atomic_write(path) as draft,
        closing(numbered_lines(path)) as old,
        draft.open("wb") as new,
    ):
        for number, text in old:
            id, has_failed = _read_record(text)
            if not id and _START.startswith(text[: len(_START)]) and next(old, None) is None:
                break  # A run was killed as it wrote this.
            if not id or (id not in wanted and not has_failed):
                raise InvalidArgumentError(
                    f"Line {number} of {path} is no answer to a line of this batch, so the file is "
                    "left alone: name another, or delete it"
                )
            if not has_failed:
                answered.add(id)
                new.write(text + b"\n")
    return answered


def _read_record(text: bytes) -> tuple[str | None, bool]:
    try:
        record = json.loads(text)
        return (record["id"], bool(record["error"])) if text.startswith(_START) else (None, False)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None, False
