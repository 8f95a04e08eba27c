"""A batch's output, which is also all that is needed to resume it."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from surefoot.errors import InvalidArgumentError
from surefoot.server.batch_files.fingerprint import Fingerprint
from surefoot.server.batch_files.lines import Line
from surefoot.server.batch_files.output_file import OutputFile, Span
from surefoot.server.protocols.bodies import Json

_START = b'{"id": "batch_req_'


class OtherBatchError(InvalidArgumentError):
    """To go on would lose what the output holds, or mix it with another model's answers."""


class _Record(NamedTuple):
    number: int
    id: str
    custom_id: str | None
    has_failed: bool
    source: str | None = None  # A failure's input. Version 0.1 gave none.
    fingerprint: Fingerprint | None = None  # An answer's. Likewise.
    model_name: str = ""
    token_count: float = 0


class Results:
    def __init__(self, file: OutputFile, source: Path, lines: Sequence[Line]) -> None:
        self._file = file
        self._source = os.path.abspath(source)
        self._fingerprint: Fingerprint | None = None
        self._answers: dict[str, _Record] = {}  # Those that earlier runs left.
        self._spans: list[Span] = []
        self._read_earlier_runs(lines)
        self.answered = self._answers.keys()

    @classmethod
    @contextmanager
    def resumed(cls, path: Path, source: Path, lines: Sequence[Line]) -> Iterator["Results"]:
        """`lines` are those of `source`. Nothing in the file changes before `begin`."""
        with OutputFile.opened(path) as file:
            yield cls(file, source, lines)

    def admit(self, fingerprint: Fingerprint, model_name: str) -> None:
        """Raises unless this model would have given the answers that are there."""
        if self._fingerprint not in (None, fingerprint):
            raise OtherBatchError(
                f"{model_name} or its adapter is not the same file on every node, or has just "
                "changed: put one version in place, and repeat the command"
            )
        if self._fingerprint is None:
            stamped = [each for each in self._answers.values() if each.fingerprint]
            for answer in stamped or self._answers.values():
                if difference := _difference(answer, fingerprint, model_name):
                    self._refuse(answer.number, f"was answered {difference}", "run it as before")
        self._fingerprint = fingerprint

    def begin(self) -> None:
        """Keeps the answers that are there. Failures are dropped, to be tried again."""
        self._file.keep_only(self._spans)

    def write_answer(self, line: Line, status: int, body: Json) -> None:
        # The id is opaque in OpenAI's format, so it can say this without a key being added.
        request_id = f"{line.id}-{self._fingerprint}"
        response = {"status_code": status, "request_id": request_id, "body": body}
        error = body["error"] if status != 200 else None
        self._write(line, response, error and (error["code"] or error["type"], error["message"]))

    def write_fault(self, line: Line) -> None:
        self._write(line, None, ("invalid_line", line.fault))

    def _write(self, line: Line, response: Json | None, failure: tuple[str, str] | None) -> None:
        place = {"line": line.number, "file": self._source}
        error = failure and {"code": failure[0], "message": failure[1], **place}
        record = {"id": line.id, "custom_id": line.custom_id, "response": response, "error": error}
        self._file.append(json.dumps(record).encode() + b"\n")

    def _read_earlier_runs(self, lines: Sequence[Line]) -> None:
        wanted = {line.id for line in lines if not line.fault}
        custom_ids = {line.custom_id for line in lines}
        failures = []
        for number, span, text, is_ended in self._file.lines():
            if not (record := _read_record(number, text)):
                if not is_ended and _is_cut_off(text):
                    break  # A run was killed as it wrote this.
                self._refuse(number, "is no record of `surefoot batch`, in UTF-8")
            if record.has_failed:
                failures.append(record)
            elif record.id not in wanted:
                fate = "has changed since" if record.custom_id in custom_ids else "this batch lacks"
                fault = f"answers the custom_id {record.custom_id!r}, whose line {fate}"
                self._refuse(number, fault, "delete that answer")
            elif self._answers.setdefault(record.id, record) is record:
                self._spans.append(span)
        self._check_failures(failures, lines)

    def _check_failures(self, failures: Sequence[_Record], lines: Sequence[Line]) -> None:
        """One whose line is gone was corrected or removed, or else is another batch's. No one sign
        tells which, since names of files and of requests are used again, so it takes two."""
        ids, custom_ids = {line.id for line in lines}, {line.custom_id for line in lines}
        shares_lines = bool(self._answers) or any(e.custom_id and e.id in ids for e in failures)
        for failure in failures:
            has_namesake = failure.custom_id is None or failure.custom_id in custom_ids
            is_same_file = failure.source in (None, self._source)
            if failure.id not in ids and shares_lines + has_namesake + is_same_file < 2:
                origin = "" if is_same_file else f" ({failure.source})"
                self._refuse(failure.number, f"is an error from another batch{origin}")

    def _refuse(self, number: int, fault: str, cure: str = "delete it") -> NoReturn:
        raise OtherBatchError(
            f"Line {number} of {self._file.path} {fault}, so the file is left alone: name another, "
            f"or {cure}"
        )


def _difference(answer: _Record, now: Fingerprint, model_name: str) -> str | None:
    if not (then := answer.fingerprint):
        is_same = _is_same_name(answer.model_name, model_name)
        return None if is_same else f"by {answer.model_name}, not {model_name}"
    if then.model != now.model:
        return f"by another model (then named {answer.model_name})"
    if then.changes != now.changes:
        return "with another adapter, or other overrides, projector, RoPE, cache types or options"
    # A longer context is the cure for lines that failed, and changes no answer that had room.
    if then.context != now.context and answer.token_count >= min(then.context, now.context):
        return f"in a context of {then.context} tokens, and could differ in one of {now.context}"
    return None


def _is_same_name(then: str, now: str) -> bool:
    """All that version 0.1 kept of its model is the name that was typed."""
    with suppress(OSError):
        return os.path.samefile(os.path.expanduser(then), os.path.expanduser(now))
    has_moved = then.endswith(".gguf") and os.path.basename(then) == os.path.basename(now)
    return then == now or has_moved


def _read_record(number: int, text: bytes) -> _Record | None:
    if not text.startswith(_START):
        return None
    try:
        fields = json.loads(text.decode())
        record = _Record(number, fields["id"], fields["custom_id"], bool(fields["error"]))
        if not isinstance(record.custom_id, str | None):
            return None
        if error := fields["error"]:
            return record._replace(source=error.get("file")) if error["line"] else None
        body = fields["response"]["body"]
        may_be_cut = body.get("truncation") == "auto"  # To fit its context, whatever is left.
        return record._replace(
            fingerprint=Fingerprint.at_end_of(fields["response"]["request_id"]),
            model_name=str(body["model"]),
            token_count=math.inf if may_be_cut else int(body["usage"]["total_tokens"]),
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _is_cut_off(text: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text.decode())
        return False
    return _START.startswith(text[: len(_START)])
