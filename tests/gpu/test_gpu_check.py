"""scripts/gpu-check, however its steps end, and the profile that it reads."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest
from gpu_reference import on_gpu

from gpu_check import models, runner
from gpu_check.report import Report
from support.decoding import assert_same_bits, logits_of, random_tokens
from support.sim_gpu import ROOT, driver_path
from support.tiny_gguf import SMALL, TinyModel
from surefoot.errors import InvalidArgumentError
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


def test_the_profile_has_every_launch_and_changes_no_result(machine, write, monkeypatch, tmp_path):
    machine.reset("--fast")
    # More launches than are timed at once.
    path, tokens = write(TinyModel("Q8_0", replace(SMALL, layers=40))), random_tokens(2)
    expected = logits_of(on_gpu(path), tokens, chunk=1)

    monkeypatch.setenv("SUREFOOT_CUDA_PROFILE", str(profile := tmp_path / "profile.jsonl"))
    context, before = on_gpu(path), Counter(machine.kernel_launches())
    profile.write_bytes(b"")
    assert_same_bits(logits_of(context, tokens, chunk=1), expected)
    launches = [json.loads(line) for line in profile.read_text().splitlines()]
    assert len(launches) > 2 * 256
    assert (
        Counter(each["kernel"] for each in launches) == Counter(machine.kernel_launches()) - before
    )
    assert min(each["nanoseconds"] for each in launches) > 0
    output = [each for each in launches if "rows" in each][-1]
    assert (output["rows"], output["columns"], output["tokens"]) == (300, 32, 1)
    assert output["matrix_bytes"] == 320 * 34  # In whole panels of 32 rows.


def test_a_profile_that_cannot_be_written(machine, small_model, monkeypatch, tmp_path):
    monkeypatch.setenv("SUREFOOT_CUDA_PROFILE", str(tmp_path))
    with pytest.raises(InvalidArgumentError, match=r"SUREFOOT_CUDA_PROFILE names .* cannot be"):
        on_gpu(small_model)
