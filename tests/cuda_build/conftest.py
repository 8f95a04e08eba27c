import shutil
import subprocess
from pathlib import Path

import pytest
from cmake_project import Project, bare_environment
from fake_toolkit import ARCHITECTURES, write_nvcc


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    for program in ("cmake", "ninja", "c++"):
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not on PATH")
    return bare_environment(tmp_path_factory.mktemp("environment"))


@pytest.fixture(scope="session")
def project(tmp_path_factory, environment):
    return Project(tmp_path_factory.mktemp("project") / "a build é", environment)


@pytest.fixture(scope="session")
def nvcc(tmp_path_factory):
    """Fake compilers, by release."""
    folder = tmp_path_factory.mktemp("toolkits")
    return {release: write_nvcc(folder / f"cuda {release}", release) for release in ARCHITECTURES}


@pytest.fixture(scope="session")
def machine(tmp_path_factory, environment):
    """Gives the environment variables of a machine with a driver and cards."""
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    source = Path(__file__).with_name("fake_driver.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", library], check=True, env=environment)

    def variables(driver, *cards, state="works"):
        major, minor = map(int, driver.split("."))
        words = [state, major * 1000 + minor * 10, *cards]
        return {"SUREFOOT_CUDA_DRIVER": library, "FAKE_DRIVER": " ".join(map(str, words))}

    return variables
