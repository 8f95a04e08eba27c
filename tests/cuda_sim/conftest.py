import shutil

import pytest
from probe_images import PROBES, compile_fatbin
from raw_driver import Gpu

from support.sim_gpu import SimulatedMachine


@pytest.fixture(scope="session")
def nvcc():
    return shutil.which("nvcc") or pytest.skip("nvcc is not on PATH")


@pytest.fixture(scope="session")
def probes_fatbin(nvcc):
    return compile_fatbin(nvcc, PROBES.read_text(), "sm_80")


@pytest.fixture
def simulator(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield SimulatedMachine("--kernels probes")
    SimulatedMachine()  # Other suites expect the engine's kernels, and no faults.


@pytest.fixture
def start(simulator):
    """Starts a machine with these flags, and gives its first GPU."""

    def first_gpu(flags=""):
        simulator.reset(f"--kernels probes {flags}")
        return Gpu(simulator.path)

    return first_gpu


@pytest.fixture
def gpu(start, probes_fatbin):
    """A default GPU with the kernels of kernels/probes.cu."""
    return start().load(probes_fatbin)


@pytest.fixture(params=["", "--fast"], ids=["strict", "fast"])
def either_gpu(request, start, probes_fatbin):
    return start(request.param).load(probes_fatbin)


@pytest.fixture
def fails(simulator):
    def check(result, code, *phrases):
        assert result == code
        assert simulator.counters()["violations"] == 1
        for phrase in phrases:
            assert phrase in simulator.last_violation()

    return check
