"""Fixtures for the whole suite. Heavy packages are imported only by the fixtures that need them."""

import gc
import os
import signal

import hypothesis
import pytest

# The suite fills every core as it is, and then numpy's and torch's threads spin for one another.
# This reaches xdist's workers and the tests' processes; pytest's own has loaded numpy already.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell starts background jobs with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("support", "server_process")

from support.parts import PARTS, parts_of  # noqa: E402
from support.tiny_gguf import SMALL, TinyModel  # noqa: E402
from surefoot import Llama  # noqa: E402
from surefoot.errors import DownloadError  # noqa: E402
from surefoot.store import convert_model  # noqa: E402

# Only tests/gpu uses a GPU, whatever this machine has.
os.environ["SUREFOOT_CUDA_DRIVER"] = os.devnull
# A test that pulls names its own stand-in.
os.environ["SUREFOOT_OLLAMA_REGISTRY"] = "off"

# The same examples every run, and no failures for being slow on a busy machine.
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--part", choices=PARTS, help="only the files of this part of the full suite")


def pytest_ignore_collect(collection_path, config):
    part = config.getoption("part")
    if part and collection_path.match("test_*.py") and part not in parts_of(collection_path):
        return True
    return None  # False would overrule other reasons to ignore it.


def pytest_collection_finish():
    """Or each garbage collection, of which every GPU test makes one, would walk all of torch."""
    gc.freeze()


@pytest.fixture(params=["fastest", "generic"])
def kernel_set(request, monkeypatch):
    """Runs a test on each kernel set. It applies to the contexts that the test then creates."""
    if request.param == "generic":
        monkeypatch.setenv("SUREFOOT_CPU", "generic")
    else:
        monkeypatch.delenv("SUREFOOT_CPU", raising=False)
    return request.param


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    """A random model with a context of 512, in which a token id below 256 is that byte."""
    return TinyModel("F32", SMALL).write(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture
def llm(tiny_path):
    with Llama(tiny_path, device="cpu") as model:
        yield model


@pytest.fixture(scope="session")
def smollm_repo():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def smollm_f16(smollm_repo):
    """The path of a real model. It is downloaded and converted once, into the usual caches."""
    try:
        return convert_model(smollm_repo, weight_format="f16", progress=False)
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    """A Windows machine. See support/wine.py."""
    from support.wine import started

    with started(tmp_path_factory.mktemp("wine")) as machine:
        yield machine
