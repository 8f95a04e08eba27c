"""Progress for a log file or a pipe, where the downloader and the converter would show none."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import TextIO

from surefoot.cli import console

_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# "model.gguf:  12%|#   | ..." or "Converting to Q8_0 ━━╸━━━  12% ..."
_BAR = re.compile(r"(?P<label>.+?)(?::| [-\u2500-\u259f ]+) +(?P<percent>\d{1,3})%")
_PERCENT_STEP = 10


@contextmanager
def plain_progress_unless_terminal() -> Iterator[None]:
    log = sys.stderr
    with redirect_stderr(log if console.is_terminal(log) else _BarsToLines(log)):
        yield


class _BarsToLines(io.TextIOBase):
    """Poses as a terminal, so that bars are drawn, and logs a line for each tenth of each."""

    encoding = "utf-8"

    def __init__(self, log: TextIO) -> None:
        self._log = log
        self._unfinished = ""
        self._steps: dict[str, int] = {}

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + _ESCAPE_CODE.sub("", text)).split("\n")
        for line in lines:
            last = self._log_frames(line)
            if last.strip() and not _BAR.match(last):  # A warning, say.
                print(last, file=self._log, flush=True)
        self._unfinished = self._log_frames(self._unfinished)
        return len(text)

    def _log_frames(self, line: str) -> str:
        """Each carriage return starts a new frame. Returns the last."""
        frames = line.split("\r")
        for bar in filter(None, map(_BAR.match, frames)):
            label = bar["label"].rpartition("/")[2]  # A download's may be the tail of its URL.
            step = int(bar["percent"]) // _PERCENT_STEP
            if step != self._steps.get(label):
                self._steps[label] = step
                print(f"{console.printable(label)}: {bar['percent']}%", file=self._log, flush=True)
        return frames[-1]
