"""`pip install -e` leaves the sources in the checkout, and puts the library elsewhere."""

import json
import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

from support.shared_data import REPOSITORY


@pytest.mark.full
def test_an_editable_install_finds_its_library(tmp_path, tiny_path):
    venv = tmp_path / "Käse venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/*/site-packages")
    # This environment's pip, build tools and dependencies, behind whatever the new one holds.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    hidden = ("PYTHONPATH", "SUREFOOT_LIB_PATH", "CMAKE_ARGS")
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    options += ["--config-settings=cmake.define.SUREFOOT_CUDA=OFF"]
    options += [f"--config-settings=build-dir={REPOSITORY}/build/editable"]
    pip = [venv / "bin/python", "-m", "pip", "install", *options, "--editable", REPOSITORY]
    subprocess.run(pip, env=variables, check=True)

    command = [venv / "bin/surefoot", "doctor", "--json", tiny_path]
    report = json.loads(subprocess.check_output(command, env=variables, cwd=tmp_path))
    assert Path(report["installation"]["folder"]) == REPOSITORY / "src/surefoot"
    assert Path(report["library"]["path"]).parent == packages / "surefoot/native"
    assert report["model"]["plan"]["fits"]
