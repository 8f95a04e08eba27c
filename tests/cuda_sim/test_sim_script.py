"""scripts/sim-gpu, and what only a process of its own can show."""

import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.sim_gpu import run, run_python

PRELUDE = """
import ctypes, os, resource
from cuda_sim.raw_driver import Gpu, RawDriver
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
path = os.environ["SUREFOOT_CUDA_DRIVER"]
"""


@pytest.fixture(autouse=True)
def _all_devices_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def run_snippet(source, flags="", **options):
    return run_python(PRELUDE + textwrap.dedent(source), flags, **options)


def test_the_command_finds_the_driver_by_name_and_stats_follow():
    result = run_snippet(
        """
        gpu = Gpu("libcuda.so.1")
        print(gpu.get("cuDeviceGetCount"))
        gpu.call("cuMemsetD8Async", gpu.allocate(12), 0, 12, gpu.stream)
        gpu.wait()
        raise SystemExit(7)
        """,
        "--gpus 3",
    )
    assert (result.returncode, result.stdout) == (7, "3\n")
    assert result.stderr.startswith("launches=0 syncs=1 ")
    assert result.stderr.count("\n") == 1
    assert result.stats["live_device_bytes"] == 12


def test_concurrent_runs_are_quiet():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda word: run(["echo", word]), ["a b", "c", "--", "*"]))
    assert [each.stdout + each.stderr for each in results] == ["a b\n", "c\n", "--\n", "*\n"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--gpu 2", "'--gpu' is not a known flag"),
        ("--cc 86", "a version such as 8.6"),
        ("--gpus 3 --vram-mb 1,2", "one for each GPU"),
        ("--fail launch:0:719", "'0' is not a number from 1"),
        ("--fail kernel:1:719", "launch|copy|alloc|sync|any"),
        ("--corrupt zeros", "nan|noise"),
    ],
)
def test_bad_flags_stop_before_the_command(flags, phrase):
    result = run(["echo", "ran"], flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert phrase in result.stderr


@pytest.mark.parametrize("faulthandler", ["", "1"])
def test_host_code_dies_of_touching_device_memory(faulthandler):
    result = run_snippet(
        """
        gpu = Gpu(path)
        address = gpu.allocate(4)
        gpu.download(address, 1)
        ctypes.string_at(address, 4)
        """,
        env={"PYTHONFAULTHANDLER": faulthandler},
    )
    assert result.returncode == -signal.SIGSEGV
    assert "host code touched device memory" in result.stderr


def test_calls_before_init_and_in_a_forked_child():
    result = run_snippet(
        """
        count = ctypes.byref(ctypes.c_int())
        driver = RawDriver(path)
        print(driver.code("cuDeviceGetCount", count), flush=True)
        driver.call("cuInit", 0)
        if os.fork() == 0:
            print(driver.code("cuInit", 0), driver.code("cuDeviceGetCount", count))
            raise SystemExit
        os.wait()
        print(driver.code("cuDeviceGetCount", count))
        """
    )
    assert result.stdout == "3\n3 3\n0\n"
    assert result.stderr.count("syncs=") == 1
