"""The stand-in CUDA driver, in this process or under a command. See docs/gpu-simulator.md."""

import ctypes
import functools
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = ROOT / "scripts" / "sim-gpu"


def _parse_counts(line):
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)}


@functools.cache
def driver_path(twin_flags=""):
    """Builds the stand-in, with the kernels that the flags select, and gives its path."""
    result = run(["printenv", "SUREFOOT_CUDA_DRIVER"], twin_flags)
    if result.returncode != 0:
        raise RuntimeError(f"The stand-in driver did not build:\n{result.stderr}")
    return Path(result.stdout.strip())


class SimulatedMachine:
    """Controls the stand-in that is loaded in this process. There is only one.

    The engine uses it if SUREFOOT_CUDA_DRIVER is `path` when it first looks for a driver. All
    flags are those of scripts/sim-gpu, in one string.
    """

    def __init__(self, flags=""):
        self.path = driver_path(self._twin_flags(flags))
        self.library = ctypes.CDLL(str(self.path))
        self.reset(flags)

    def reset(self, flags=""):
        """Starts again with a new machine. Close everything that uses the old one first."""
        driver_path(self._twin_flags(flags))
        self._apply("reset", flags)

    def set_faults(self, flags=""):
        """Replaces the planned `--fail` and `--corrupt` faults. NTH counts from now."""
        self._apply("set_faults", flags)

    def counters(self):
        """What `--stats` would print now."""
        return _parse_counts(self._ask("counters"))

    def kernel_launches(self):
        """How often each kernel has run, by name."""
        return _parse_counts(self._ask("kernel_launches"))

    def kernel_traffic(self):
        """Each kernel's counts of loads, sectors and bank conflicts, by its name."""
        lines = re.findall(r"kernel (\w+): (.*)", self._ask("kernel_traffic"))
        return {name: _parse_counts(counts) for name, counts in lines}

    def last_violation(self):
        """The text of the latest violation, or an empty string."""
        return self._ask("last_violation")

    @staticmethod
    def _twin_flags(flags):
        return " ".join(sorted(re.findall(r"--fast|--kernels \w+", flags)))

    def _apply(self, name, flags):
        if problem := self._ask(name, flags.encode()):
            raise ValueError(problem)

    def _ask(self, name, *arguments):
        function = getattr(self.library, f"sim_gpu_{name}")
        function.restype = ctypes.c_char_p
        return function(*arguments).decode()


@dataclass
class SimulatedRun:
    returncode: int
    stdout: str
    stderr: str
    stats: dict[str, int]
    """Of the last process to exit that loaded the driver. Empty if none did, or if it crashed."""


def run(command, flags="", *, env=None, timeout=600):
    """Runs a command under scripts/sim-gpu. `env` is added to this process's environment."""
    result = subprocess.run(
        [SCRIPT, *flags.split(), "--stats", "--", *command],
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    lines = re.findall(r"launches=\d+ syncs=.*", result.stderr)
    stats = _parse_counts(lines[-1]) if lines else {}
    return SimulatedRun(result.returncode, result.stdout, result.stderr, stats)


def run_python(source, flags="", *, env=None, timeout=600):
    """Runs a Python snippet under scripts/sim-gpu. It can import `support`."""
    search_path = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    env = {"PYTHONPATH": os.pathsep.join(search_path), **(env or {})}
    return run([sys.executable, "-c", textwrap.dedent(source)], flags, env=env, timeout=timeout)
