"""The sdist, and a real install on a machine with no toolkit."""

import re
import subprocess
import sys
import tarfile
import venv

import pytest
from cmake_project import ENGINE, KERNELS, ROOT


def test_the_sdist_holds_what_the_build_needs(environment, tmp_path):
    pytest.importorskip("scikit_build_core")
    subprocess.run(
        [sys.executable, "-c", f"import surefoot_build as b; b.build_sdist({str(tmp_path)!r})"],
        cwd=ROOT,
        env=environment | {"PYTHONPATH": ROOT / "build_backend"},
        check=True,
    )
    (sdist,) = tmp_path.iterdir()
    with tarfile.open(sdist) as archive:
        held = {ROOT / name.partition("/")[2] for name in archive.getnames()}
    needed = {
        *ROOT.glob("build_backend/*.py"),
        *ENGINE.glob("cmake/**/*.*"),
        *ENGINE.glob(f"{KERNELS}/*"),
    }
    assert needed - held == set()


@pytest.mark.full
def test_pip_fetches_a_compiler_and_links_no_cuda_library(environment, tmp_path):
    venv.create(tmp_path, with_pip=True)
    installed = subprocess.run(
        [tmp_path / "bin" / "pip", "install", "--verbose", "--no-deps", "."],
        cwd=ROOT,
        env=environment | {"CMAKE_ARGS": "-DGGML_CUDA=on", "CUDAARCHS": "75-virtual"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert installed.returncode == 0, installed.stdout
    assert re.search(r"Successfully installed .*nvidia-cuda-nvcc-13\.0", installed.stdout)
    assert "Building with CUDA 13.0: PTX for sm_75" in installed.stdout
    assert not list(tmp_path.glob("lib/*/site-packages/nvidia*"))

    (library,) = tmp_path.glob("lib/*/site-packages/surefoot/native/*.so")
    assert bytes.fromhex("50ed55ba01001000") in library.read_bytes()  # A fatbin's header.
    dynamic = subprocess.check_output(["readelf", "--dynamic", library], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.match("lib(cu|nv)", name)]
