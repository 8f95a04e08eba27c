import shutil

import pytest
from distributions import AWKWARD_NAME, WINDOWS_WHEEL, built

from support.wine import PYTHON
from surefoot.errors import DownloadError
from surefoot.store import convert_model


@pytest.fixture(scope="session")
def real_model(smollm_repo, tmp_path_factory):
    try:
        cached = convert_model(smollm_repo, weight_format="q8_0", progress=False)
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")
    folder = tmp_path_factory.mktemp("models") / AWKWARD_NAME
    folder.mkdir()
    return shutil.copyfile(cached, folder / "smöl 🦙.gguf")


@pytest.fixture(scope="session")
def windows_python(wine, tmp_path_factory):
    """A virtual environment's python.exe, whose own pip has installed the wheel."""
    wheel = built(WINDOWS_WHEEL)
    venv = tmp_path_factory.mktemp("windows") / AWKWARD_NAME
    python = venv / "Scripts" / "python.exe"
    for command in (
        [PYTHON, "-m", "venv", "--without-pip", "--system-site-packages", venv],
        [python, "-m", "pip", "install", "--no-index", "--no-deps", wheel],
    ):
        done = wine.run(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    return python
