"""These tests run on the stand-in driver. With SUREFOOT_TEST_HARDWARE=1, those that ask for `gpu`,
`card` or `kind_of_card` run on the machine's own driver, and the rest are left out."""

import gc
import os

import pytest

from support.cuda_driver import Driver
from support.plain_gguf import write_plain
from support.sim_gpu import SimulatedMachine
from support.sizes import full
from support.tiny_gguf import Shape, TinyModel
from surefoot import Llama
from surefoot.errors import DeviceError

ON_HARDWARE = os.environ.get("SUREFOOT_TEST_HARDWARE") == "1"

# Each has kernels of its own for prompts.
SIMULATED_CARDS = ["6.1", full("7.0"), "9.0"]


def pytest_collection_modifyitems(config, items):
    if ON_HARDWARE:
        wanted = {"gpu", "card", "kind_of_card"}
        items[:] = [item for item in items if wanted & set(item.fixturenames)]


@pytest.fixture(scope="session", autouse=ON_HARDWARE)
def _one_context():
    """A card takes up to a second to make a context anew, which each test would have it do."""
    with Driver().keeping_context():
        yield


@pytest.fixture
def machine(monkeypatch, small_model):
    """A simulated machine with one GPU. Any test on it also checks for violations and leaks."""
    machine = SimulatedMachine()
    monkeypatch.setenv("SUREFOOT_CUDA_DRIVER", str(machine.path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    _skip_unless_built_for("8.6", machine, small_model)
    yield machine
    gc.collect()
    counters = machine.counters()
    assert counters["violations"] == 0, machine.last_violation()
    if counters["faults"] == 0:
        left = ("live_device_bytes", "live_host_bytes", "live_objects", "reclaimed")
        assert {name: counters[name] for name in left} == dict.fromkeys(left, 0)


@pytest.fixture
def gpu(request):
    """The machine's own GPUs, or three simulated ones."""
    if not ON_HARDWARE:
        request.getfixturevalue("machine").reset("--gpus 3")


@pytest.fixture
def needs_card(machine, small_model):
    """Changes the simulated card, or skips if the engine was built with no code for it."""

    def change(capability, flags=""):
        _skip_unless_built_for(capability, machine, small_model)
        machine.reset(f"--cc {capability} {flags}")

    return change


@pytest.fixture(params=["own"] if ON_HARDWARE else SIMULATED_CARDS)
def card(request):
    """As `gpu`, for each kind of card."""
    if not ON_HARDWARE:
        request.getfixturevalue("needs_card")(request.param, "--gpus 3")


@pytest.fixture(params=["own"] if ON_HARDWARE else ["6.1", "9.0"])
def kind_of_card(request):
    """As `card`, but only one without tensor cores and one with."""
    if not ON_HARDWARE:
        request.getfixturevalue("needs_card")(request.param)


@pytest.fixture
def write(tmp_path):
    return lambda model: write_plain(model, tmp_path / f"{len(list(tmp_path.iterdir()))}.gguf")


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Six layers of F32, on which a GPU and the CPU choose the same tokens."""
    model = TinyModel("F32", Shape(width=32, hidden=64, heads=4, head_size=8, layers=6))
    return write_plain(model, tmp_path_factory.mktemp("gpu") / "small.gguf")


_build_problems = {}


def _skip_unless_built_for(capability, machine, model):
    if capability not in _build_problems:
        machine.reset(f"--cc {capability}")
        try:
            Llama(model, device="cuda").close()
            _build_problems[capability] = None
        except DeviceError as error:
            if "built without CUDA" not in str(error) and "error 209" not in str(error):
                raise
            _build_problems[capability] = str(error)
        machine.reset()
    if problem := _build_problems[capability]:
        pytest.skip(problem)
