"""Runs a step's commands within its time, and records how the step ends."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from gpu_check.report import Report
from gpu_check.timing import MARK

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/gpu-check"

# Between Ctrl-C, at which pytest prints the failures so far, and being killed.
GRACE_SECONDS = 10


class StepError(Exception):
    """Ends a step, with a status and the reason for it."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Runner:
    def __init__(
        self, report: Report, scratch: Path, engine: Path | None, *, is_small: bool
    ) -> None:
        self.report, self.scratch, self.is_small = report, scratch, is_small
        self.builds = engine is None
        self._deadline = 0.0
        self._environment = {
            **os.environ,
            "SUREFOOT_LIB_PATH": str(engine.absolute() if engine else BUILD / "vendor/engine"),
            "SUREFOOT_TEST_HARDWARE": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",
        }

    def attempt(self, name: str, step: Callable[["Runner"], None], seconds: float) -> str:
        """Gives the step's status."""
        self.report.begin(name)
        started = time.monotonic()
        self._deadline = started + seconds
        status, detail = "passed", ""
        try:
            step(self)
        except StepError as error:
            status, detail = error.status, str(error)
        except KeyboardInterrupt:
            status = "interrupted"
        except Exception as error:  # A mistake in one step must not cost the others their turn.
            self.report.say(traceback.format_exc())
            status, detail = "failed", repr(error)
        self.report.end(name, status, time.monotonic() - started, detail)
        return status

    def run(self, *command: object) -> None:
        for line in self.lines(*command):
            self.report.say(line)

    def records(
        self,
        module: str,
        job: object = None,
        *,
        python: str = sys.executable,
        variables: Mapping[str, str] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """What one of this package's programs emits, as it does."""
        command = python, "-m", f"gpu_check.{module}", json.dumps(job)
        with closing(self.lines(*command, variables=variables)) as lines:
            for line in lines:
                if not line.startswith(MARK):
                    self.report.say(line)
                elif "skipped" in (record := json.loads(line.removeprefix(MARK))):
                    raise StepError("skipped", record["skipped"])
                else:
                    yield record

    def lines(self, *command: object, variables: Mapping[str, str] | None = None) -> Iterator[str]:
        """A command's output. Raises at the end if it failed, or ran out of time."""
        words = list(map(str, command))
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise StepError("timed out", "")
        process = subprocess.Popen(
            words,
            cwd=ROOT,
            env={**self._environment, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # So that a signal reaches its children too.
        )
        timers = [
            threading.Timer(seconds, _signal, [process, signal.SIGINT]),
            threading.Timer(seconds + GRACE_SECONDS, _signal, [process, signal.SIGKILL]),
        ]
        last = ""
        try:
            for timer in timers:
                timer.start()
            for line in process.stdout:
                last = line.strip() or last
                yield line.rstrip()
            status = process.wait()
        finally:
            for timer in timers:
                timer.cancel()
            _signal(process, signal.SIGKILL)
            process.stdout.close()
        if status != 0:
            is_late = time.monotonic() >= self._deadline
            raise StepError("timed out" if is_late else "failed", f"status {status}: {last[:300]}")


def _signal(process: subprocess.Popen, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
