"""Builds for this machine's GPU, tests on it, and measures its speed. Downloads nothing: it needs
nvcc, CMake, and a Python with numpy, jinja2, regex, typing_extensions and pytest."""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

from gpu_check.report import Report
from gpu_check.runner import BUILD, Runner
from gpu_check.steps import PREPARATIONS, STEPS


def parse_arguments() -> argparse.Namespace:
    listing = "".join(f"\n  {name:<14}{step.run.__doc__}" for name, step in STEPS.items())
    parser = argparse.ArgumentParser(
        "scripts/gpu-check",
        description=__doc__,
        epilog=f"steps, in their usual order:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "steps",
        nargs="*",
        metavar="STEP",
        help=f"only these, after {' and '.join(PREPARATIONS)}. Each may take all the time left",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=BUILD / "results",
        metavar="FOLDER",
        help="where log.txt and report.json go (default: build/gpu-check/results)",
    )
    parser.add_argument(
        "--minutes", type=float, default=9, help="the limit on the whole check (default: 9)"
    )
    parser.add_argument(
        "--engine", type=Path, metavar="FOLDER", help="use the library there, and build none"
    )
    parser.add_argument(
        "--small", action="store_true", help="a rehearsal of a size that scripts/sim-gpu can run"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.steps if name not in STEPS]:
        parser.error(f"there is no step {unknown[0]}. There are: {', '.join(STEPS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    end = time.monotonic() + 60 * arguments.minutes
    # A shell starts background jobs with Ctrl-C ignored, and the steps would inherit that.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)

    names = list(dict.fromkeys([*PREPARATIONS, *(arguments.steps or STEPS)]))
    report = Report(arguments.out, names, is_rehearsal=arguments.small)
    BUILD.mkdir(parents=True, exist_ok=True)
    # The system's temporary folder can be in memory, and the peer's models are up to 18 GB.
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        runner = Runner(report, Path(folder), arguments.engine, is_small=arguments.small)
        for name in names:
            left = end - time.monotonic()
            if left <= 0:
                break
            step = STEPS[name]
            seconds = left if name in arguments.steps else min(left, step.seconds)
            status = runner.attempt(name, step.run, seconds)
            if status == "interrupted" or (name == "build" and status not in ("passed", "skipped")):
                break
    report.conclude()
    return 0 if report.is_ok else 1


if __name__ == "__main__":
    sys.exit(main())
