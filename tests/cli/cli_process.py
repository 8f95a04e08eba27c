"""Runs the command as a user would: in a process of its own, on pipes or on a terminal."""

import os
import re
import select
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from support.commands import Outcome

COMMAND = [sys.executable, "-m", "surefoot"]
# Only a hang takes this long.
TIMEOUT_SECONDS = 120

# A shell's job inherits the terminal as its controlling one, which is what makes Ctrl-C a signal.
_TAKE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0);"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


class Result(Outcome):
    @property
    def error(self) -> str:
        """The one line of a command that must have failed."""
        assert self.status in (1, 2)
        assert self.stdout == ""
        assert re.fullmatch(r"surefoot: error: .+\n", self.stderr), self.stderr
        return self.stderr


def start(*words: object, **options) -> subprocess.Popen:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, words)], **(pipes | options))


def surefoot(*words: object, stdin: bytes = b"", timeout=TIMEOUT_SECONDS, **variables) -> Result:
    done = subprocess.run(
        [*COMMAND, *map(str, words)],
        input=stdin,
        capture_output=True,
        timeout=timeout,
        env=os.environ | {"PYTHONIOENCODING": "utf-8"} | variables,
    )
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())


class Terminal:
    def __init__(self, process: subprocess.Popen, screen: int) -> None:
        self.process = process
        self._screen = screen
        self._unread = b""

    def type(self, keys: str) -> None:
        os.write(self._screen, keys.encode(errors="surrogateescape"))

    def resize(self, columns: int) -> None:
        import fcntl
        import termios

        fcntl.ioctl(self._screen, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def read_until(self, marker: str) -> str:
        while marker.encode() not in self._unread:
            assert select.select([self._screen], [], [], TIMEOUT_SECONDS)[0], self._unread
            self._unread += os.read(self._screen, 4096)
        before, _, self._unread = self._unread.partition(marker.encode())
        return before.decode(errors="replace")

    def enter(self, line: str) -> str:
        """Returns what is shown until the chat's next prompt."""
        self.type(line + "\n")
        return self.read_until(">>> ")

    def exit_status(self) -> int:
        return self.process.wait(TIMEOUT_SECONDS)


@contextmanager
def terminal(*words: object, command=COMMAND, pipe_stdout=False) -> Iterator[Terminal]:
    screen, device = os.openpty()
    process = subprocess.Popen(
        [sys.executable, "-S", "-c", _TAKE_TERMINAL, *command, *map(str, words)],
        stdin=device,
        stdout=subprocess.PIPE if pipe_stdout else device,
        stderr=device,
        start_new_session=True,
        env=os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8", "INPUTRC": os.devnull},
    )
    os.close(device)
    with process:
        try:
            yield Terminal(process, screen)
        finally:
            process.kill()
            os.close(screen)
