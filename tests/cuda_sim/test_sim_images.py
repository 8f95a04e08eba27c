"""The stand-in reads nvcc's real output, and chooses or refuses it as a driver would."""

import os
import re
import subprocess

import pytest
from probe_images import compile_fatbin
from raw_driver import DriverError, probe

# Small enough to compile many times. Which kernels an image holds tells which one was chosen.
SOURCE = """
struct Probe { long long fields[3]; };
extern "C" {
__device__ int SF_SOURCES_SYMBOL;
__global__ void __launch_bounds__(128) bounded(const Probe) {}
#if __CUDA_ARCH__ >= 700
__global__ void multiply(const Probe) {}
#endif
#if __CUDA_ARCH__ >= 860
__global__ void exchange(const Probe) {}
#endif
}
"""


@pytest.fixture(scope="module")
def nvcc_12():
    return os.environ.get("SUREFOOT_NVCC_12") or pytest.skip("SUREFOOT_NVCC_12 names no nvcc")


def release_of(nvcc):
    banner = subprocess.check_output([nvcc, "--version"], text=True)
    return tuple(map(int, re.search(r"release (\d+)\.(\d+)", banner).groups()))


def code_of(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except DriverError as error:
        return error.code
    return 0


def lookup(gpu, kernel):
    return code_of(gpu.get, "cuModuleGetFunction", gpu.module, kernel.encode())


@pytest.mark.parametrize("compression", ["none", "speed", "size"])
@pytest.mark.parametrize("code", ["sm_80", "compute_80"])
def test_kernels_and_bounds_come_from_the_image(start, nvcc, code, compression):
    gpu = start().load(compile_fatbin(nvcc, SOURCE, code, compression=compression))
    assert [lookup(gpu, name) for name in ("multiply", "exchange")] == [0, 500]
    assert gpu.run("bounded", probe(), block=(128, 1, 1)) == 0
    assert code_of(gpu.submit, "bounded", probe(), block=(129, 1, 1)) == 1


@pytest.mark.parametrize(
    ("capability", "has_newest_kernel"),
    [("7.5", False), ("8.0", False), ("8.6", False), ("9.0", True), ("12.0", True)],
)
def test_machine_code_is_preferred_then_the_newest_ptx(start, nvcc, capability, has_newest_kernel):
    fatbin = compile_fatbin(nvcc, SOURCE, "compute_75", "sm_80", "compute_86")
    gpu = start(f"--cc {capability}").load(fatbin)
    assert lookup(gpu, "exchange") == (0 if has_newest_kernel else 500)


@pytest.mark.parametrize(
    ("code", "capability", "result"),
    [
        ("sm_80", "8.9", 0),
        ("sm_80", "7.0", 209),
        ("sm_80", "9.0", 209),
        ("sm_86", "8.0", 209),
        ("compute_80", "6.1", 209),
        ("sm_120", "12.1", 0),
        ("compute_90a", "9.0", 0),
        ("compute_90a", "10.0", 209),
    ],
)
def test_architectures(simulator, start, nvcc, code, capability, result):
    assert code_of(start(f"--cc {capability}").load, compile_fatbin(nvcc, SOURCE, code)) == result
    assert simulator.counters()["violations"] == 0


@pytest.mark.parametrize(("code", "result"), [("sm_80", 200), ("compute_80", 222)])
def test_a_driver_older_than_the_toolkit(start, nvcc, code, result):
    major, minor = release_of(nvcc)
    fatbin = compile_fatbin(nvcc, SOURCE, code)
    assert code_of(start(f"--driver {major}.{minor}").load, fatbin) == 0
    assert code_of(start(f"--driver {major - 1}.9").load, fatbin) == result


def test_cuda_12_on_older_drivers(start, nvcc_12):
    def load(driver, code, compression="speed"):
        fatbin = compile_fatbin(nvcc_12, SOURCE, code, compression=compression)
        return code_of(start(f"--cc 6.1 --driver {driver}").load, fatbin)

    minor = release_of(nvcc_12)[1]
    assert load("12.0", "sm_61") == 0
    assert [load(driver, "sm_61", "size") for driver in ("12.3", "12.4")] == [200, 0]
    assert [load(f"12.{each}", "compute_61") for each in (minor - 1, minor)] == [222, 0]


@pytest.mark.parametrize(("code", "capability"), [("sm_61", "6.1"), ("compute_61", "9.0")])
def test_old_code_has_no_tensor_kernels_on_any_card(start, nvcc_12, code, capability):
    gpu = start(f"--cc {capability}").load(compile_fatbin(nvcc_12, SOURCE, code))
    assert [lookup(gpu, name) for name in ("bounded", "multiply")] == [0, 500]


@pytest.mark.parametrize("code", ["sm_80", "compute_80"])
@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("SF_SOURCES_SYMBOL", "sf_sources_0123456789abcdef", "built from other sources"),
        ("fields[3]", "fields[4]", "32 bytes of parameters in the image, and 24 on the host"),
        ("multiply", "unlisted", "unlisted is in no list"),
    ],
)
def test_images_that_do_not_match_the_twin(simulator, start, nvcc, code, old, new, phrase):
    assert code_of(start().load, compile_fatbin(nvcc, SOURCE.replace(old, new), code)) == 200
    assert phrase in simulator.last_violation()


def test_damaged_images(simulator, start, nvcc):
    fatbin = compile_fatbin(nvcc, SOURCE, "sm_80")
    for damaged in (bytes(64), fatbin[:100] + bytes([255]) * (len(fatbin) - 100)):
        assert code_of(start().load, damaged) == 200
        assert "cannot be read" in simulator.last_violation()
