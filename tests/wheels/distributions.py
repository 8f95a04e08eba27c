"""What scripts/build-wheels made, and the clean places where it is installed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import surefoot

ROOT = Path(__file__).resolve().parents[2]
TRY_WHEEL = ROOT / "scripts" / "try_wheel.py"
AWKWARD_NAME = "Zoë's modèles 模型"

LINUX_WHEEL = "-*manylinux*_x86_64.whl"
ARM_WHEEL = "-*manylinux*_aarch64.whl"
WINDOWS_WHEEL = "-*win_amd64.whl"
SDIST = ".tar.gz"

_OUR_VARIABLE = re.compile("PYTHON|SUREFOOT_|CUDA|VIRTUAL_ENV|CMAKE_ARGS|LD_")


def built(ending: str) -> Path:
    """Skips the test if it is not in dist/."""
    found = list(ROOT.glob(f"dist/surefoot-{surefoot.__version__}{ending}"))
    return found[0] if found else pytest.skip("scripts/build-wheels has not made it")


def tool(name: str) -> Path:
    """Skips the test if it is not in build/tools."""
    path = ROOT / "build" / "tools" / name
    return path if path.exists() else pytest.skip(f"scripts/test --full wheels installs {name}")


def run(*command, cwd="/", **variables) -> str:
    """Outside the checkout, with nothing that points at it or at a GPU. Gives the output."""
    inherited = {name: text for name, text in os.environ.items() if not _OUR_VARIABLE.match(name)}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | {"SUREFOOT_CUDA_DRIVER": os.devnull} | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=3600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_in_new_venv(folder: Path, *requirements, python=sys.executable) -> Path:
    """Gives the folder of its programs."""
    run(python, "-m", "venv", folder)
    run(folder / "bin" / "python", "-m", "pip", "install", "--no-compile", *requirements)
    return folder / "bin"
