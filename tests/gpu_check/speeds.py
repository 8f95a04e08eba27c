"""The steps that time whole models."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial

from gpu_check import models
from gpu_check.models import DENSE, MOE, Design
from gpu_check.runner import Runner, StepError
from gpu_check.timing import Case

USUAL = [Case(512, 128), Case(4096), Case(4, 128, sequences=8), Case(4, 128, sequences=64)]
DEEP = [Case(32768, 64, runs=1)]
OFFLOADED = [Case(512, 32, runs=2), Case(4096, runs=2)]
COMPARED = [Case(512), Case(4096, runs=2), Case(4, 32, 8, runs=2), Case(4, 32, 64, runs=2)]


def dense(runner: Runner) -> None:
    """an 8B model: prompts, and 1, 8 and 64 sequences"""
    _time(runner, DENSE, USUAL)


def moe(runner: Runner) -> None:
    """the same for a 30B-A3B model"""
    _time(runner, MOE, USUAL)


def depth(runner: Runner) -> None:
    """both models, in and after a prompt of 32,768 tokens"""
    each(runner, (partial(_time, runner, design, DEEP) for design in (DENSE, MOE)))


def offload(runner: Runner) -> None:
    """the 30B-A3B model with its experts on the CPU"""
    _time(runner, MOE, OFFLOADED, offloads=True)


def alternatives(runner: Runner) -> None:
    """each kernel that SUREFOOT_CUDA_KERNELS can force"""
    names = _kernel_names(runner)
    runs = [(DENSE, name) for name in names]
    runs += [(MOE, name) for name in names if name.startswith("products=")]
    each(runner, (partial(_time, runner, design, COMPARED, kernels=name) for design, name in runs))


def peer(runner: Runner) -> None:
    """llama-cpp-python on the same models, where a CUDA build of it is installed"""
    python = os.environ.get("SUREFOOT_PEER_PYTHON") or sys.executable
    [found] = runner.records("time_peer", {"accepts_cpu": runner.is_small}, python=python)
    engine = f"llama-cpp-python {found['version']}"
    for design in (DENSE, MOE):
        design, cases = sized(runner, design, USUAL + DEEP)
        path = models.write(design, runner.scratch, shares_layers=False)
        job = {"path": str(path), "cases": cases}
        for record in runner.records("time_peer", job, python=python):
            _add(runner, design, record, engine)
        path.unlink()


def sized(runner: Runner, design: Design, cases: list[Case]) -> tuple[Design, list[Case]]:
    if not runner.is_small:
        return design, cases
    small = [
        Case(max(2, round(prompt**0.4)), min(generated, 3), round(sequences**0.55), runs=1)
        for prompt, generated, sequences, _ in cases
    ]
    return design.small(), small


def each(runner: Runner, parts: Iterable[Callable[[], None]]) -> None:
    """Goes on after a part that fails or is skipped. The worst failure is the step's."""
    has_passed, errors = False, []
    for part in parts:
        try:
            part()
            has_passed = True
        except StepError as error:
            if error.status == "timed out":
                raise
            runner.report.say(f"{error.status}: {error}")
            errors.append(error)
    for error in sorted(errors, key=lambda error: error.status == "skipped"):
        if error.status != "skipped" or not has_passed:
            raise error


def describe(case: Case, phase: str) -> str:
    if phase == "prompt":
        return f"prompt of {case.prompt}"
    if case.sequences > 1:
        return f"{case.sequences} sequences"
    return f"generation at {case.prompt}"


def work_of(design: Design, case: Case, phase: str) -> models.Work:
    """Of the whole prompt, or of one token of each sequence."""
    if phase == "prompt":
        return models.work_of(design, case.prompt, 1, case.prompt / 2)
    return models.work_of(design, case.sequences, case.sequences, case.prompt + case.generated / 2)


def _kernel_names(runner: Runner) -> list[str]:
    """The engine lists them when it is given one that it does not know."""
    command = sys.executable, "-c", _REFUSED
    output = "\n".join(runner.lines(*command, variables={"SUREFOOT_CUDA_KERNELS": "?"}))
    if names := re.findall(r"\b\w+=\w+", output):
        return names
    raise StepError("skipped", "the engine names no kernels to choose among")


_REFUSED = """
from surefoot.errors import InvalidArgumentError
from surefoot.native.system import check_gpu
try:
    check_gpu(0)
except InvalidArgumentError as error:
    print(error)
"""


def _time(
    runner: Runner,
    design: Design,
    cases: list[Case],
    *,
    offloads: bool = False,
    kernels: str = "",
) -> None:
    design, cases = sized(runner, design, cases)
    job = {"path": str(models.write(design, runner.scratch)), "cases": cases, "offloads": offloads}
    variables = {"SUREFOOT_CUDA_KERNELS": kernels} if kernels else {}
    for record in runner.records("time_surefoot", job, variables=variables):
        _add(runner, design, record, "Surefoot", offloads=offloads, kernels=kernels)


def _add(
    runner: Runner,
    design: Design,
    record: dict,
    engine: str,
    *,
    offloads: bool = False,
    kernels: str = "",
) -> None:
    case, phase, speed = Case(*record["case"]), record["phase"], record["tokens_per_second"]
    work = work_of(design, case, phase)
    passes = speed / (case.prompt if phase == "prompt" else case.sequences)  # In a second.
    rates = {}
    if offloads:
        route = "bus_gb_per_second" if phase == "prompt" else "host_gb_per_second"
        rates[route] = work.expert_bytes * passes / 1e9
    elif phase == "generation":
        rates["memory_gb_per_second"] = (work.weight_bytes + work.cache_bytes) * passes / 1e9
    if phase == "prompt" or case.sequences > 1:
        rates["matrix_tflops"] = (work.product_flops + work.attention_flops) * passes / 1e12

    variant = "experts on the CPU" if offloads else kernels
    row = {
        "engine": engine,
        "model": design.name,
        "variant": variant,
        "case": describe(case, phase),
    }
    text = f"{', '.join(filter(None, row.values()))}: {speed:,.1f} tokens/s"
    runner.report.add("speeds", text, row | {"tokens_per_second": speed}, rates)
