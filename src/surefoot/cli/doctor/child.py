"""Runs probes in a process that may crash or hang, and is then replaced."""

import json
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from surefoot.cli.doctor.probes import MARK

# With this process's search path, so that it examines this Surefoot and not the working folder's.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; import surefoot.cli.doctor.probes as p; p.serve()"
)
_START_SECONDS = 300
# A process that is stuck inside a kernel driver does not die even when it is killed.
_EXIT_SECONDS = 5
# On Windows, Ctrl-C is noticed only between two waits.
_WAIT_SECONDS = 0.2


class ProbeError(Exception):
    """The probe failed in good order. The message has the cause and the cure."""


class BreakdownError(Exception):
    """The probe never answered. The message is a verb phrase, such as "crashed (SIGSEGV)"."""


class HangError(BreakdownError):
    """Its time ran out."""


class Child:
    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def ask(self, probe: Callable[..., object], *arguments: object) -> Any:
        """Gives the probe's result as JSON carries it."""
        try:
            process = self._process or self._start()
            assert process.stdin
            request = json.dumps([probe.__name__, arguments, self._timeout])
            with suppress(OSError):  # It has died, as its output will show.
                process.stdin.write(f"{request}\n".encode())
            answer = self._receive(process, self._timeout)
            if "crash" in answer:
                raise BreakdownError(f"crashed ({answer['crash']})")
        except BreakdownError:
            self.close()
            raise
        if "error" in answer:
            raise ProbeError(answer["error"])
        return answer["result"]

    def close(self) -> None:
        """The next probe gets a new process."""
        process, self._process = self._process, None
        if process:
            # It holds nothing that needs saving, and a driver's exit handlers can hang too.
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            assert process.stdin
            process.stdin.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        self._process = process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._lines = queue.SimpleQueue()
        threading.Thread(target=_read, args=(process.stdout, self._lines), daemon=True).start()
        self._receive(process, _START_SECONDS)
        return process

    def _receive(self, process: "subprocess.Popen[bytes]", seconds: int) -> Any:
        try:
            line = self._next_line(seconds).decode(errors="replace")
            if line.startswith(MARK):
                return json.loads(line.removeprefix(MARK))
            ending = _ending(process.wait(seconds))
        except (queue.Empty, subprocess.TimeoutExpired):
            raise HangError(f"did not answer within {seconds} s") from None
        said = f', after printing "{line[:200]}"' if line else ""
        raise BreakdownError(f"crashed ({ending}{said})")

    def _next_line(self, seconds: int) -> bytes:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                return self._lines.get(timeout=_WAIT_SECONDS)
        return self._lines.get_nowait()


def _read(output: IO[bytes], lines: "queue.SimpleQueue[bytes]") -> None:
    """Passes on each answer, and at the end whatever was printed last since one."""
    last = b""
    with output:
        for line in output:
            if line.startswith(MARK.encode()) and line.endswith(b"\n"):
                lines.put(line)
                last = b""
            else:
                last = line.removeprefix(MARK.encode()).strip() or last
    lines.put(last)


def _ending(status: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-status).name
    # Windows' statuses are known by their hexadecimal form.
    return f"exit status {status:#x}" if status > 255 else f"exit status {status}"
