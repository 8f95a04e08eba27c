"""The step that times each kernel."""

from functools import partial
from typing import Any

from gpu_check import models
from gpu_check.models import DENSE, MOE, Design
from gpu_check.runner import Runner
from gpu_check.speeds import each, sized
from gpu_check.timing import PASS_ROWS, Case

PROFILED = [Case(512, 1), Case(512), Case(64, 1, sequences=8), Case(64, 1, sequences=64)]
PROFILED += [Case(32768, 1), Case(32768)]


def kernels(runner: Runner) -> None:
    """each kernel's time in a pass of each kind, for both models"""
    each(runner, (partial(_profile, runner, design) for design in (DENSE, MOE)))


def _profile(runner: Runner, design: Design) -> None:
    design, cases = sized(runner, design, PROFILED)
    job = {"path": str(models.write(design, runner.scratch)), "cases": cases}
    variables = {"SUREFOOT_CUDA_PROFILE": str(runner.scratch / "profile.jsonl")}
    for record in runner.records("time_kernels", job, variables=variables):
        _add_pass(runner, design, Case(*record["case"]), record["kernels"])


def _add_pass(runner: Runner, design: Design, case: Case, launches: list[dict[str, Any]]) -> None:
    def time_of(launch: dict[str, Any]) -> float:
        return launch["launches"] * launch["microseconds"]

    rows = case.sequences if case.generated else min(case.prompt, PASS_ROWS)
    depth = case.prompt + 1 if case.generated else case.prompt - rows / 2
    work = models.work_of(design, rows, case.sequences, depth)
    kind = f"rows {rows}, sequences {case.sequences}, depth {case.prompt}"
    total = sum(map(time_of, launches))
    runner.report.say(f"\n{design.name}, {kind}: {total / 1000:.2f} ms in kernels")

    launches = sorted(launches, key=time_of, reverse=True)
    attention = next(launch for launch in launches if launch["kernel"].startswith("attend"))
    for launch in launches:
        name, size, flops = launch["kernel"], 0.0, 0.0
        if launch is attention:  # Any other takes only the last layer's last row.
            size = work.cache_bytes / design.shape.layers
            flops = work.attention_flops / design.shape.layers
        elif name.startswith(("matvec", "matmul")) and "rows" in launch:
            name += " of {tokens} x {columns} x {rows}".format_map(launch)
            size = launch["matrix_bytes"] * _matrices_read(design, launch)
            flops = 2 * launch["tokens"] * launch["columns"] * launch["rows"]
        seconds = max(launch["microseconds"], 1e-3) / 1e6
        rates = {"memory_gb_per_second": size / seconds / 1e9} if size else {}
        if flops and rows > 1:
            rates["matrix_tflops"] = flops / seconds / 1e12
        text = f"{time_of(launch) / total:4.0%} {name}: " + _TIMES.format_map(launch)
        runner.report.add("kernels", text, {"model": design.name, "case": kind, **launch}, rates)


_TIMES = "grid {grid}, {launches} x {microseconds:.1f} us"


def _matrices_read(design: Design, launch: dict[str, Any]) -> float:
    """An expert's product has a token for each of the choices, which fall evenly."""
    width, hidden = design.shape.width, design.shape.hidden
    shapes = (hidden, width), (2 * hidden, width), (width, hidden)
    if not design.experts or (launch["rows"], launch["columns"]) not in shapes:
        return 1
    unchosen = (1 - design.used / design.experts) ** (launch["tokens"] / design.used)
    return design.experts * (1 - unchosen)
