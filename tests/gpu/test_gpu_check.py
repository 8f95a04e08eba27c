"""scripts/gpu-check keeps its results, however its steps end."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

from gpu_check import models, runner
from gpu_check.report import Report
from support.sim_gpu import ROOT, driver_path
from surefoot.native.library import find_library
from surefoot.native.model_file import ModelFile
from surefoot.store.summary import weight_bytes_per_token


@pytest.fixture
def attempt(tmp_path):
    """Runs a step, and gives the report and the log as they then are on the disk."""
    report = Report(tmp_path, ["step"], is_rehearsal=True)

    def run(step, seconds=60):
        runner.Runner(report, tmp_path, None, is_small=True).attempt("step", step, seconds)
        return json.loads((tmp_path / "report.json").read_text()), (
            tmp_path / "log.txt"
        ).read_text()

    yield run
    report.conclude()


def python(source):
    return lambda check: check.run(sys.executable, "-c", source)


def test_a_step_that_fails(attempt):
    report, log = attempt(python("print('before'); 1 / 0"))
    assert (report["ok"], report["steps"]["step"]["status"]) == (False, "failed")
    assert "ZeroDivisionError" in report["steps"]["step"]["detail"]
    assert "before\nTraceback" in log


def test_a_step_that_runs_out_of_time_keeps_its_traceback(attempt):
    report, log = attempt(python("import time; time.sleep(100)"), seconds=2)
    assert (report["ok"], report["steps"]["step"]["status"]) == (False, "timed out")
    assert "KeyboardInterrupt" in log


def test_a_step_that_ignores_the_interrupt_is_killed_with_its_children(attempt, monkeypatch):
    monkeypatch.setattr(runner, "GRACE_SECONDS", 0.2)
    report, _ = attempt(lambda check: check.run("sh", "-c", "trap '' INT; sleep 100; :"), 0.5)
    assert report["steps"]["step"]["status"] == "timed out"
    assert report["steps"]["step"]["seconds"] < 30


@pytest.mark.parametrize("design", [models.DENSE.small(), models.MOE.small()], ids=["dense", "moe"])
def test_a_tokens_bytes_are_those_that_bench_counts(tmp_path, design):
    with closing(ModelFile(models.write(design, tmp_path))) as file:
        norms = sum(tensor.bytes for tensor in file.tensors() if "norm" in tensor.name)
        assert models.work_of(design, 1, 1, 0).weight_bytes == weight_bytes_per_token(file) - norms


@pytest.mark.full
@pytest.mark.parametrize(("flags", "status"), [("", "passed"), ("--corrupt noise", "failed")])
def test_one_step_on_a_good_card_and_a_bad_one(machine, monkeypatch, tmp_path, flags, status):
    driver_path("--fast")
    monkeypatch.setenv("SUREFOOT_SIM_GPU", f"--fast {flags}")
    monkeypatch.setenv("PYTHON", sys.executable)
    options = ["--small", "--engine", find_library().parent, "--out", tmp_path]
    done = subprocess.run([ROOT / "scripts/gpu-check", *options, "moe"], capture_output=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (tmp_path / "log.txt").read_bytes() == done.stdout
    assert {name: step["status"] for name, step in report["steps"].items()} == {
        "build": "skipped",
        "card": status,
        "moe": status,
    }
    assert report["doctor"]["gpus"][0]["self_check"] == status
    assert (done.returncode, len(report["speeds"])) == ((0, 5) if status == "passed" else (1, 0))
    for row in report["speeds"]:
        assert ("memory_gb_per_second" in row["shares"]) != row["case"].startswith("prompt")
