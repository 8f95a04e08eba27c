"""The steps, the most valuable first, and those of them that build and test."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from typing import NamedTuple

from gpu_check import kernels, speeds
from gpu_check.runner import BUILD, ROOT, Runner, StepError

# The tests' own folder is the root, since the rest of the suite needs more packages.
_PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
_PYTEST += ["--confcutdir=tests/gpu"]
_PYTEST += [f"--ignore=tests/gpu/test_gpu_{name}.py" for name in ("families", "prediction")]
_SMALL_SELECTION = ["-m", "not full", "-k", "not rows_long and not closing"]
# Between them, these tests use every format, and every kernel that the card uses.
_SANITIZED = ["tests/gpu/test_gpu_parity.py", "tests/gpu/test_gpu_blocks.py"]
_SANITIZED += ["-k", "several_sequences or check_of_everything"]
_OPEN_THE_CARD = "from support.cuda_driver import Driver\nwith Driver().holding(1): pass"


def build(runner: Runner) -> None:
    """the engine, for this machine's cards or for CUDAARCHS"""
    if not runner.builds:
        raise StepError("skipped", "--engine names one")
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DSUREFOOT_CUDA=ON"]
    options.append(f"-DCMAKE_CUDA_ARCHITECTURES={os.environ.get('CUDAARCHS') or 'native'}")
    if shutil.which("ninja") and not (BUILD / "CMakeCache.txt").exists():
        options.append("-GNinja")
    runner.run("cmake", "-S", ROOT, "-B", BUILD, *options)
    for line in runner.lines("cmake", "--build", BUILD, "--parallel", os.cpu_count() or 1):
        if not line.startswith("["):  # Progress.
            runner.report.say(line)


def card(runner: Runner) -> None:
    """`surefoot doctor`'s check of every kernel, and the limits on speed"""
    report = runner.report
    lines = []
    try:
        lines.extend(
            runner.lines(sys.executable, "-m", "surefoot", "doctor", "--device=cuda:0", "--json")
        )
    finally:
        report.say("\n".join(lines))
        if "{" in lines:
            text = "\n".join(lines[lines.index("{") :])
            report.facts["doctor"] = json.JSONDecoder().raw_decode(text)[0]
    gpu = report.facts["doctor"]["gpus"][0]
    report.limits |= {key: gpu[key] for key in ("memory_gb_per_second", "bus_gb_per_second")}
    # PyTorch needs more of a driver than the simulator has.
    for limits in runner.records("limits", {"uses_torch": not runner.is_small}):
        report.limits |= limits


def tests(runner: Runner) -> None:
    """the kernels against the CPU, and placement"""
    runner.run(*_PYTEST, "--durations=5", "tests/gpu", *_SMALL_SELECTION * runner.is_small)


def memcheck(runner: Runner) -> None:
    """every kernel under compute-sanitizer's check of addresses"""
    _sanitize(runner, "memcheck")


def racecheck(runner: Runner) -> None:
    """and under its check for races in shared memory"""
    _sanitize(runner, "racecheck")


def _sanitize(runner: Runner, tool: str) -> None:
    if not shutil.which("compute-sanitizer"):
        raise StepError("skipped", "compute-sanitizer is not on PATH")
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1]
    sanitizer += ["--report-api-errors", "no"]
    try:
        runner.run(*sanitizer, sys.executable, "-c", _OPEN_THE_CARD)
    except StepError as error:  # It does not work in every container, or on every card.
        raise StepError("skipped", f"compute-sanitizer does not work here: {error}") from None
    runner.run(*sanitizer, *_PYTEST, *_SANITIZED)


class Step(NamedTuple):
    run: Callable[[Runner], None]
    seconds: int  # In a run of all steps, so that one which hangs leaves time for the rest.


PREPARATIONS = ("build", "card")
STEPS = {
    step.run.__name__: step
    for step in (
        Step(build, 480),
        Step(card, 120),
        Step(speeds.dense, 90),
        Step(tests, 200),
        Step(speeds.moe, 90),
        Step(kernels.kernels, 120),
        Step(speeds.alternatives, 120),
        Step(speeds.offload, 120),
        Step(speeds.depth, 90),
        Step(memcheck, 120),
        Step(speeds.peer, 240),
        Step(racecheck, 120),
    )
}
