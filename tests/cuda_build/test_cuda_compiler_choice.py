"""Which nvcc the build takes, and that the Python backend fetches one only if there is none."""

import json
import os
import subprocess
import sys

import pytest
from cmake_project import ROOT

ON = "-DGGML_CUDA=on"


@pytest.fixture
def fetches_nvcc(environment):
    pytest.importorskip("scikit_build_core")

    def ask(settings=None, hook="wheel", **variables):
        program = (
            "import json, sys, surefoot_build as backend\n"
            f"print(backend.get_requires_for_build_{hook}(json.loads(sys.argv[1])))"
        )
        requirements = subprocess.check_output(
            [sys.executable, "-c", program, json.dumps(settings)],
            cwd=ROOT,
            env=environment | {"PYTHONPATH": ROOT / "build_backend"} | variables,
            text=True,
        )
        return "nvidia-cuda-nvcc==13.0.*" in requirements

    return ask


@pytest.mark.parametrize(
    "way", ["CMAKE_CUDA_COMPILER", "CUDAToolkit_ROOT", "CUDACXX", "CUDA_HOME", "CUDA_PATH", "PATH"]
)
def test_each_way_to_name_a_toolkit(project, environment, nvcc, fetches_nvcc, way):
    program = nvcc["12.9"]
    value = {
        "CMAKE_CUDA_COMPILER": program,
        "CUDACXX": program,
        "PATH": f"{program.parent}{os.pathsep}{environment['PATH']}",
    }.get(way, program.parents[1])
    is_option = way in ("CMAKE_CUDA_COMPILER", "CUDAToolkit_ROOT")
    options = [ON, f"-D{way}={value}"] if is_option else [ON]
    variables = {} if is_option else {way: value}

    configured = project.configure(*options, SUREFOOT_PYPI_NVCC=nvcc["13.0"], **variables)
    assert "Building with CUDA 12.9" in configured.log
    assert not fetches_nvcc({"cmake.args": ";".join(options)}, **variables)


def test_the_more_specific_name_wins(project, environment, nvcc):
    variables = {"PATH": f"{nvcc['11.8'].parent}{os.pathsep}{environment['PATH']}"}
    variables["CUDA_HOME"] = nvcc["12.4"].parents[1]
    assert "with CUDA 12.4" in project.configure(ON, **variables).log
    variables["CUDACXX"] = nvcc["12.9"]
    assert "with CUDA 12.9" in project.configure(ON, **variables).log
    option = f"-DCMAKE_CUDA_COMPILER={nvcc['13.0']}"
    assert "with CUDA 13.0" in project.configure(ON, option, **variables).log


def test_a_missing_named_compiler_is_not_replaced(project, nvcc, tmp_path):
    configured = project.configure(ON, CUDACXX=tmp_path / "nvcc", CUDA_HOME=nvcc["13.0"].parents[1])
    assert f"{tmp_path}/nvcc is not a working nvcc" in configured.error


@pytest.mark.parametrize(
    ("settings", "variables", "expected"),
    [
        (None, {}, False),
        (None, {"CMAKE_ARGS": "-DGGML_NATIVE=off -DGGML_CUDA=on"}, True),
        (None, {"CMAKE_ARGS": "-D LLAMA_CUBLAS:BOOL=1"}, True),
        (None, {"CMAKE_ARGS": "-DGGML_CUDA=on -DGGML_CUDA=off"}, False),
        (None, {"CMAKE_ARGS": "-DSUREFOOT_CUDA=auto -DGGML_CUDA_FORCE_MMQ=on"}, False),
        (None, {"CMAKE_ARGS": "-DGGML_CUDA=on -DSUREFOOT_FATBIN=kernels.fatbin"}, False),
        (None, {"SKBUILD_CMAKE_ARGS": "-DGGML_BLAS=ON;-DGGML_CUBLAS=ON"}, True),
        (None, {"SKBUILD_CMAKE_DEFINE": "GGML_BLAS=ON;GGML_CUDA=ON"}, True),
        ({"cmake.args": "-DGGML_BLAS=ON;-DLLAMA_CUDA=ON"}, {}, True),
        ({"skbuild.cmake.args": ["-DGGML_BLAS=ON", "-DGGML_CUDA=ON"]}, {}, True),
        ({"cmake.define.SUREFOOT_CUDA": "ON"}, {}, True),
    ],
)
def test_nvcc_is_fetched_only_when_asked_for(fetches_nvcc, settings, variables, expected):
    assert fetches_nvcc(settings, **variables) == expected


@pytest.mark.parametrize(("hook", "expected"), [("editable", True), ("sdist", False)])
def test_other_kinds_of_build(fetches_nvcc, hook, expected):
    assert fetches_nvcc(hook=hook, CMAKE_ARGS=ON) == expected


@pytest.mark.parametrize("architectures", ["", "all-major"])
@pytest.mark.parametrize("hardware", [("13.0", 70), ("12.9", 86)], ids=["old card", "old driver"])
def test_the_fetched_compiler_is_refused_with_the_cure(
    project, nvcc, machine, hardware, architectures
):
    error = project.configure(
        ON, SUREFOOT_PYPI_NVCC=nvcc["13.0"], CUDAARCHS=architectures, **machine(*hardware)
    ).error
    assert "compiler from PyPI" in error
    assert "CUDA 12.9's toolkit" in error
    assert "scripts/build-wheels" in error
